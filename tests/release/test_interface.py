"""Each flag, key and keyword of the record is used, and has to change what the call does."""

import json
import os
import shutil
from functools import partial
from itertools import count
from pathlib import Path

import pytest

import tokshard
from tests.release import calls
from tests.release.calls import GPT2, HERE, as_words, command_line
from tests.release.uses import NEEDED, SHARD, USES, Use, in_format, pair, stream
from tests.writers import documents

RECORD = json.loads((HERE / "record.json").read_text())
FLAGS = [(command, flag) for command, flags in RECORD["flags"].items() for flag in flags.split()]
KEYWORDS = [(name, key) for name, keys in RECORD["keywords"].items() for key in keys.split()]
# The stored config has `version`, and every key of a source needs `source`.
KEYS = [(key, "file") for key in RECORD["config keys"] if key not in ("version", "source")]
KEYS += [(key, "source") for key in RECORD["source keys"].split()]

# No result depends on these, so a value that is refused has to show that they arrive.
REFUSED = {"jobs": 0, "convert bos": 2**70, "show bos": 2**70, "show pad": 2**70}


def name_of(flag):
    name = flag.rstrip("=*").split("/")[0].lstrip("-").replace("-", "_")
    return "from_file" if name == "from" else name


def by_flags(command, settings):
    status, out, err = command_line(command, *as_words(settings), "--json")
    return (status, json.loads(out)) if out else Refusal(err)


def by_keywords(name, settings):
    try:
        if name != "open":
            return getattr(tokshard, name)(**settings).to_dict()
        path = settings.pop("paths")
        with tokshard.open(**{"path": path} | settings) as shard:
            return shard.path, shard.format, shard.dtype, [doc.tolist() for doc in shard.documents]
    except tokshard.TokshardError as error:
        return Refusal(error)


def by_config(key, place, settings):
    """Only `key` goes into the file, with the paths that a [[source]] needs."""
    keys = (key, "paths") if place == "source" else (key,)
    filed = {name: settings.pop(name) for name in keys if name in settings}
    lines = ['[[source]]\nname = "web"'] if place == "source" else []
    for name, value in filed.items():
        toml = json.dumps(value, separators=(", ", " = "))
        lines.append(f"{name.replace('_', '-').removesuffix('-file')} = {toml}")
    Path("tokshard.toml").write_text("\n".join(lines))
    return by_flags("scan", settings)


class Refusal(str):
    """The message of a call that gave no result."""


@pytest.fixture
def outcome(tmp_path):
    """Makes a call in a new folder. Returns its result, and the files that it leaves in `out`."""
    folders = (tmp_path / str(number) for number in count())

    def of(call, command, use, changes):
        (folder := next(folders)).mkdir()
        os.chdir(folder)
        use.write()
        settings = {"paths": SHARD} | NEEDED.get(command, {}) | use.others | changes
        result = call({key: value for key, value in settings.items() if value is not None})
        if isinstance(result, Refusal):
            return result
        written = {path.name: path.read_bytes() for path in Path().glob("out/*.bin")}
        return result, written, sorted({*os.listdir()} - {"tokshard.toml"})

    return of


def use_of(command, name):
    return USES.get(f"{command} {name}") or USES[name]


def check_setting(outcome, call, command, name, values, spelling=None):
    use = use_of(command, name)
    results = [outcome(call, command, use, {name: None, spelling or name: v}) for v in values]
    assert not any(isinstance(result, Refusal) for result in results), results
    if (refused := REFUSED.get(f"{command} {name}", REFUSED.get(name))) is None:
        assert results[0] != outcome(call, command, use, {})
    else:
        assert isinstance(outcome(call, command, use, {spelling or name: refused}), Refusal)


def check_cluster(outcome, call, command, cluster, settings):
    def tasks_run():
        return cluster.client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)

    before = tasks_run()
    assert not isinstance(outcome(call, command, Use(pair(), []), settings), Refusal)
    assert tasks_run() > before


@pytest.mark.parametrize(("command", "flag"), FLAGS)
def test_a_flag(command, flag, outcome, request):
    name, spellings, call = name_of(flag), flag.rstrip("=*").split("/"), partial(by_flags, command)
    if name == "json":
        assert command in RECORD["json"]  # so `test_the_json_fields` gives it
    elif name == "scheduler":
        cluster = request.getfixturevalue("cluster")
        check_cluster(outcome, call, command, cluster, {name: cluster.address})
    else:
        repeats, values = flag.endswith("*"), use_of(command, name).values
        values = [value for value in values if repeats or not isinstance(value, list)]
        assert (values[0] is True) == ("=" not in flag)
        assert any(isinstance(value, list) for value in values) == repeats
        for spelling in spellings:
            if spelling == f"--no-{name}":
                on_in_the_file = partial(by_config, name, "file")
                result = outcome(on_in_the_file, command, USES[name], {name: True, spelling: True})
                assert result == outcome(call, command, USES[name], {})
            else:
                check_setting(outcome, call, command, name, values, spelling)


@pytest.mark.parametrize(("function", "keyword"), KEYWORDS)
def test_a_keyword(function, keyword, outcome, request):
    call = partial(by_keywords, function)
    if keyword in ("scheduler", "client"):
        cluster = request.getfixturevalue("cluster")
        value = cluster.client if keyword == "client" else cluster.address
        check_cluster(outcome, call, function, cluster, {keyword: value})
    else:
        check_setting(outcome, call, function, keyword, use_of(function, keyword).values)


@pytest.mark.parametrize(("key", "place"), KEYS)
def test_a_config_key(key, place, outcome, request):
    name = name_of(key)
    call = partial(by_config, name, place)
    if name == "scheduler":
        cluster = request.getfixturevalue("cluster")
        check_cluster(outcome, call, "scan", cluster, {name: cluster.address})
    else:
        values = USES[name].values + ["none"] * (name == "eot")
        assert {type(value).__name__ for value in values} == {*RECORD["config keys"][key].split()}
        check_setting(outcome, call, "scan", name, values)


CHOOSERS = {"--too-long": "repair", "--to": "convert", "--eot-position": "convert"}


@pytest.mark.parametrize("flag", RECORD["choices"])
def test_the_choices_of_a_flag(flag, outcome):
    name, command, choices = name_of(flag), CHOOSERS.get(flag, "scan"), RECORD["choices"][flag]
    for call in (partial(by_flags, command), partial(by_keywords, command)):
        results = []
        for choice in choices.split():
            use = USES[name]
            if name == "dtype":
                use = Use(stream(documents(30, below=99, after=[99]), choice), [], {"quick": True})
            elif name == "format":
                use = Use(partial(in_format, choice), [], GPT2 | {"paths": "data"})
            elif name == "eot_position":  # each choice gives another result for one of these
                use = Use(_both_sides, [], GPT2 | {"paths": "data"})
            results.append(outcome(call, command, use, {name: choice}))
            assert not isinstance(results[-1], Refusal), results[-1]
            assert results[-1] not in results[:-1]


def _both_sides():
    pair(documents(30, before=[GPT2["eot"]], after=[]))()
    shutil.move("data", "first")
    pair()()
    shutil.move("first", "data/first")


@pytest.mark.parametrize("function", RECORD["keywords"])
def test_the_paths_may_come_first_without_a_keyword(function):
    pair()()
    result = getattr(tokshard, function)(Path(SHARD), **NEEDED.get(function, {}))
    if function == "open":
        with result as shard:
            assert shard.path == SHARD


@pytest.mark.parametrize("command", RECORD["flags"])
def test_help(command):
    for flag in ("-h", "--help"):
        assert f"tokshard {command}" in command_line(command, flag).out


def test_the_version_and_the_public_names():
    assert command_line("--version") == (0, f"tokshard {tokshard.__version__}\n", "")
    assert all(name in tokshard.__all__ and getattr(tokshard, name) for name in RECORD["names"])
    USES["ignore"].write()
    report = tokshard.scan(SHARD, **GPT2)
    assert isinstance(report, tokshard.Report)
    assert isinstance(report.findings[0], tokshard.Finding)


def test_the_rules():
    listed = command_line("rules").out.split()
    for rule in RECORD["rules"].split():
        assert rule in listed
        assert rule in command_line("rules", rule).out


def test_the_exit_statuses():
    calls.write_samples()
    statuses = {line: command_line(*line.split()).status for line in RECORD["exit status"]}
    assert statuses == RECORD["exit status"]


def test_the_exit_status_after_ctrl_c(monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    pair()()
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", interrupted)
        assert command_line("scan", "data").status == 130


def test_the_json_fields():
    calls.write_samples()
    fields = calls.json_fields()
    lost = {name: {*each} - fields[name] for name, each in RECORD["json"].items()}
    assert not any(lost.values()), lost


def test_the_attributes_of_results():
    calls.write_samples()
    results = {}
    for name, result in calls.library_results():
        results.setdefault(name, []).append(result)
    assert [path for path in RECORD["attributes"] if not _has(results, path)] == []
    assert all(isinstance(result.scan, tokshard.Report) for result in results["repair"])
    results["open"][0].close()


def _has(results, path):
    """By plain attribute access, whatever classes the results have now."""
    function, *steps = path.split(".")
    values = results[function]
    for step in steps:
        name = step.rstrip("[]()")
        values = [getattr(value, name) for value in values if hasattr(value, name)]
        if step.endswith("[]"):
            groups = (value.values() if isinstance(value, dict) else value for value in values)
            values = [item for group in groups for item in group]
    return bool(values) and all(callable(value) == path.endswith("()") for value in values)

"""Writes `record.json` and `stored/` with the code of the release, and with no other.

    mkdir RELEASE && git archive 6ba8011 | tar -x -C RELEASE
    python -m tests.release.freeze RELEASE

It reads two private tables of that release. Their names do not follow today's source.
"""

import hashlib
import importlib
import inspect
import json
import os
import shutil
import subprocess
import sys
import tempfile
import typing
from pathlib import Path

import click

from tests.writers import EOT, VOCAB, cut, documents, flat, write_llmc, write_megatron

HERE = Path(__file__).resolve().parent

# Runs a command, and dies as if killed once the first new file is in its place.
KILLED = """
import os, sys
from tokshard.cli.main import run

def dying(move):
    def moved(source, target, **options):
        move(source, target, **options)
        if source.endswith(".new"):
            os._exit(9)
    return moved

os.replace, os.link = dying(os.replace), dying(os.link)
run(sys.argv[1:])
"""


def interface():
    import tokshard
    from tests.release import calls

    group = importlib.import_module("tokshard.cli.main").tokshard
    config = importlib.import_module("tokshard.check.config")
    context = click.Context(group)
    commands = {name: group.get_command(context, name) for name in group.list_commands(context)}
    options = {
        name: [each for each in command.params if isinstance(each, click.Option)]
        for name, command in commands.items()
    }
    record = {
        "version": tokshard.__version__,
        "names": tokshard.__all__,
        "flags": {name: " ".join(map(_flag, each)) for name, each in options.items()},
        "choices": {
            option.opts[0]: " ".join(option.type.choices)
            for each in options.values()
            for option in each
            if isinstance(option.type, click.Choice)
        },
        "config keys": {
            key: " ".join(kind.__name__ for kind in kinds)
            for key, kinds in config._OF_THE_FILE.items()
        },
        "source keys": " ".join(config._OF_A_SOURCE),
        "keywords": {
            name: " ".join(_keywords(getattr(tokshard, name)))
            for name in tokshard.__all__
            if name.islower()
        },
        "rules": " ".join(importlib.import_module("tokshard.core.catalogue").RULES),
    }
    with _samples():
        record["exit status"] = {
            line: calls.command_line(*line.split()).status for line in calls.ENDINGS
        }
    with _samples():
        record["json"] = {name: _typed(each) for name, each in calls.json_fields().items()}
    with _samples():
        found = (calls.attributes(result, name) for name, result in calls.library_results())
        record["attributes"] = sorted(set().union(*found))
    return record


def _flag(option):
    """Such as --jobs/-j=, where = takes a value and =* repeats."""
    spellings = "/".join(option.opts + option.secondary_opts)
    return spellings + "=" * (not option.is_flag) + "*" * option.multiple


def _keywords(function):
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:  # annotated "Unpack[SomeTypedDict]"
            table = function.__globals__[parameter.annotation.removeprefix("Unpack[")[:-1]]
            yield from typing.get_type_hints(table)
        else:
            yield name


def _typed(fields):
    """Without the names that another entry implies."""
    stems = (f"{field}{mark}" for field in fields for mark in (":", ".", "["))
    implied = {stem[:-1] for stem in stems if any(other.startswith(stem) for other in fields)}
    return sorted(fields - implied)


def _samples():
    from tests.release import calls

    folder = tempfile.TemporaryDirectory()
    os.chdir(folder.name)
    calls.write_samples()
    return folder


def stored(release):
    """Returns the hashes of the files in each state that `undo` must bring back."""
    from tests.release.calls import BAD_ID, command_line, with_token

    def succeed(line):
        result = command_line(*line.split(), "--vocab", VOCAB, "--eot", EOT)
        assert result.status == 0, result

    def kill(line):
        command = [sys.executable, "-c", KILLED, *line.split(), "--vocab", str(VOCAB)]
        assert subprocess.run(command, env=os.environ | {"PYTHONPATH": release}).returncode == 9

    def hashes(folder):
        files = sorted(path for path in Path(folder).iterdir() if path.is_file())
        return {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in files}

    os.chdir(HERE / "stored")
    for folder in ("recorded", "repaired", "killed-repair", "killed-convert"):
        shutil.rmtree(folder, ignore_errors=True)
    docs, opened = documents(8), flat(documents(8, 1, before=[EOT], after=[]))

    write_megatron("recorded/data/a.bin", docs)
    write_llmc("recorded/data/more/b.bin", opened)
    succeed("manifest recorded/data --out recorded/manifest.json")

    write_megatron("repaired/bad_id.bin", with_token([*docs, [EOT]], BAD_ID))
    write_megatron("repaired/lost_document.bin", documents(8, 2)).with_suffix(".idx").unlink()
    cut(write_llmc("repaired/cut.bin", opened), 21)
    states = {"before the first repair": hashes("repaired")}
    succeed("repair repaired --allow-loss --in-place")
    once = hashes("repaired")
    succeed("repair repaired --fix empty-document --in-place")
    # One undo takes back the last repair of each shard.
    states["after one undo"] = states["before the first repair"] | {
        name: once[name] for name in ("bad_id.bin", "bad_id.idx")
    }

    write_megatron("killed-repair/a.bin", with_token(docs, BAD_ID))
    states["before the killed repair"] = hashes("killed-repair")
    kill("repair killed-repair --allow-loss --in-place")

    os.mkdir("killed-convert")
    kill("convert recorded/data/a.bin --to megatron --out killed-convert")
    return states


def main(release):
    sys.path.insert(0, release)
    import tokshard

    assert Path(tokshard.__file__).is_relative_to(release)
    record = interface() | {"files": stored(release)}
    (HERE / "record.json").write_text(json.dumps(record, indent=1) + "\n")


if __name__ == "__main__":
    main(os.path.abspath(sys.argv[1]))

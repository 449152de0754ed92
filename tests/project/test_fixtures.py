import pytest

import tokshard
from tests.column_writers import read_columns
from tests.conftest import ROOT
from tests.make_fixtures import STATED, USUAL, write_fixtures
from tests.writers import VOCAB
from tokshard.core.catalogue import RULES

FIXTURES = ROOT / "fixtures"


def contents(folder):
    def read(path):
        # A table's bytes depend on the version of pyarrow.
        return read_columns(path) if path.suffix in (".arrow", ".parquet") else path.read_bytes()

    return {path.relative_to(folder): read(path) for path in folder.rglob("*/*.*")}


def test_the_fixtures_are_what_the_script_writes(tmp_path):
    write_fixtures(tmp_path)
    assert contents(FIXTURES) == contents(tmp_path)


def test_healthy_fixtures_give_no_finding():
    report = tokshard.scan(FIXTURES / "healthy", vocab=VOCAB)
    assert report.findings == ()
    assert (report.totals.shards, report.totals.documents) == (7, 4 * 60 + 12)


@pytest.mark.parametrize(
    "rule", [name for name in RULES if name not in ("unreadable", "interrupted-repair", "bit-rot")]
)
def test_every_rule_fires_alone_on_its_fixture(rule):
    folder = FIXTURES / "damaged" / rule
    stated = {"config": folder / "tokshard.toml"} if rule in STATED else {"paths": folder, **USUAL}
    report = tokshard.scan(**stated)
    assert [finding.rule for finding in report.findings] == [rule]

"""With a numba that cannot compile the kernels, the error says which one to install."""

import os
import re

import pytest

from tests.conftest import ROOT, python
from tests.writers import documents, flat, write, write_raw

[REQUIREMENT] = re.findall(r'"(numba>=.*?)"', (ROOT / "pyproject.toml").read_text())
OLDEST, FIRST_UNTESTED = re.findall(r"[0-9.]+", REQUIREMENT)


@pytest.mark.parametrize(
    ("version", "is_tested"),
    [("0.9.0", False), (f"{OLDEST}.0", True), (f"{FIRST_UNTESTED}.0rc1", False)],
)
def test_the_remedy(version, is_tested, tmp_path):
    write("site/numba/__init__.py", b"raise AttributeError('a private part has moved')")
    metadata = f"Metadata-Version: 2.1\nName: numba\nVersion: {version}\n"
    write(f"site/numba-{version}.dist-info/METADATA", metadata.encode())
    write_raw("a.bin", flat(documents()))
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(tmp_path / "site"), str(ROOT)]),
        "TOKSHARD_KERNEL_CACHE": str(tmp_path / "kernels"),
    }
    result = python("-m", "tokshard", "scan", "a.bin", env=environment)
    assert result.returncode == 2
    assert "a private part has moved" in result.stderr
    assert (f"pip install '{REQUIREMENT}'" in result.stderr) != is_tested

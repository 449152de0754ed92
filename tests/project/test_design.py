"""What keeps the package small: formats stay behind their interface, and no name is dead."""

import ast
from collections import Counter

from tests.conftest import ROOT

PACKAGE = ROOT / "tokshard"
TREES = {
    path.relative_to(PACKAGE).as_posix(): ast.parse(path.read_text())
    for path in sorted(PACKAGE.rglob("*.py"))
}
NEUTRAL = {
    "base",
    "detect",
    "names",
    "containers",
    "jsonl",
    "common.foreign",
    "common.recovery",
    "common.inventory",
}
# A trainer's loader is tied to its format. llm.c's tokenizer and model files share its header.
MAY_KNOW_FORMATS = ("formats/", "trainers/", "vocab/llmc.py", "vocab/model.py")
USED_FROM_OUTSIDE = {"BlockModel"}  # by numba


def format_modules(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module == "tokshard.formats":
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module.startswith("tokshard.formats."):
            yield node.module.removeprefix("tokshard.formats.")


def test_no_other_layer_imports_a_particular_format():
    """So none can compare with its traits' name, or test for the class of its index."""
    imports = {
        (path, module)
        for path, tree in TREES.items()
        if not path.startswith(MAY_KNOW_FORMATS)
        for module in format_modules(tree)
    }
    assert len(imports) > 20
    assert {(path, module) for path, module in imports if module not in NEUTRAL} == set()


def defined(tree):
    for node in tree.body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Assign):
            names = (each for target in node.targets for each in ast.walk(target))
            yield from (each.id for each in names if isinstance(each, ast.Name))


def mentioned(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            yield node.id
        elif isinstance(node, ast.Attribute):
            yield node.attr
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value  # as in `__all__`, or the table of commands


def test_every_name_that_a_module_defines_is_used():
    mentions = {path: set(mentioned(tree)) for path, tree in TREES.items()}
    anywhere = set().union(USED_FROM_OUTSIDE, *mentions.values())
    unused = [
        (path, name)
        for path, tree in TREES.items()
        for name in defined(tree)
        if name not in (mentions[path] if name.startswith("_") else anywhere)
        if not name.startswith("__")
    ]
    assert unused == []


def test_a_class_name_means_one_thing():
    names = Counter(
        node.name.lstrip("_")
        for tree in TREES.values()
        for node in tree.body
        if isinstance(node, ast.ClassDef)
    )
    assert len(names) > 100
    assert [name for name, count in names.items() if count > 1] == []


def test_the_folders_of_the_tests_mirror_the_source():
    folders = {path.parent.name for path in (ROOT / "tests").glob("*/test_*.py")}
    assert folders - {path.stem for path in PACKAGE.iterdir()} == {"project", "release"}

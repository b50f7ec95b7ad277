"""The code keeps to the layers and the layout that the architecture page describes."""

import ast
import collections
import graphlib
import re
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parent.parent
PACKAGE = CHECKOUT / "pijit"
FOUNDATIONS = {"errors", "settings", "abi", "target", "records", "platforms", "symbolic"}
MOST_MODULES = 20
MODULES = {
    ".".join(path.relative_to(CHECKOUT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def imports_in(source):
    """Every import counts: one inside a function, and one made only for type checking, too."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, "a relative import"
            for alias in node.names:
                name = f"{node.module}.{alias.name}"
                yield name if name in MODULES else node.module
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


IMPORTS = {name: MODULES.keys() & imports_in(path.read_bytes()) for name, path in MODULES.items()}


def test_late_and_typing_imports_are_seen():
    source = "if TYPE_CHECKING:\n    import pijit.abi\ndef f():\n    from pijit import errors\n"
    assert set(imports_in(source)) == {"pijit.abi", "pijit.errors"}


def test_no_modules_import_each_other():
    assert set(graphlib.TopologicalSorter(IMPORTS).static_order()) == set(MODULES)


def test_imports_follow_the_architecture_page():
    text = (CHECKOUT / "docs/architecture.md").read_text()
    rows = re.findall(r"^\| `(\w+)/` \|[^|]+\|([^|]*)\|$", text, re.MULTILINE)
    assert {name for name, _ in rows} == {
        path.parent.name for path in PACKAGE.glob("*/__init__.py")
    }
    allowed = {name: set() for name in FOUNDATIONS}
    for name, others in rows:
        named = set(re.findall(r"`(\w+)`", others))
        assert named <= allowed.keys(), f"{name} names a package that comes later in the table"
        allowed[name] = set(allowed) if "all above" in others else named
    for module, imported in IMPORTS.items():
        if module not in ("pijit", "pijit.__main__"):
            layer, used = module.split(".")[1], {n.split(".")[1] for n in imported - {"pijit"}}
            assert used <= {layer, *allowed[layer], *FOUNDATIONS}, module


def test_no_folder_is_crowded():
    counts = collections.Counter(p.parent for p in MODULES.values() if p.name != "__init__.py")
    assert max(counts.values()) <= MOST_MODULES, counts.most_common(1)


@pytest.mark.parametrize("page", sorted(CHECKOUT.glob("docs/*.md")), ids=lambda page: page.name)
def test_the_files_that_a_page_names_exist(page):
    for name in re.findall(r"`(\w+/[\w/]*\w+\.(?:py|c|h))`", page.read_text()):
        assert (PACKAGE / name).exists() or (CHECKOUT / name).exists(), name


def test_tests_mirror_the_package():
    whole_programs = ("fuzz", "semantics", "stress")
    for path in (CHECKOUT / "tests").rglob("test_*.py"):
        folder = path.parent.relative_to(CHECKOUT / "tests")
        assert (PACKAGE / folder).is_dir() or folder.parts[0] in whole_programs, path

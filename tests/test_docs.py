"""The manual's examples run, and the code keeps to its architecture page."""

import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parent.parent
WITH_EXAMPLES = ("interface", "reports", "migrating", "architecture")
PAGES = ["README.md", *(f"docs/{name}.md" for name in WITH_EXAMPLES)]
FOUNDATIONS = {"errors", "settings", "abi", "symbolic", "target"}


@pytest.mark.parametrize("page", PAGES)
def test_examples_run(page, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (CHECKOUT / page).read_text(), re.DOTALL)
    assert blocks
    (script := tmp_path / "examples.py").write_text("\n".join(blocks))
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_links_lead_to_files():
    for page in (CHECKOUT / "README.md", *(CHECKOUT / "docs").glob("*.md")):
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def allowed_imports():
    text = (CHECKOUT / "docs/architecture.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \|[^|]+\|([^|]*)\|$", text, re.MULTILINE)
    return {package: set(re.findall(r"`(\w+)`", others)) for package, others in rows}


def imported_by(path, nodes=ast.walk):
    for node in nodes(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_imports_follow_the_architecture_page():
    allowed = allowed_imports()
    packages = {path.parent.name for path in (CHECKOUT / "pijit").glob("*/__init__.py")}
    assert packages - {"api", "driver", "sharding", "tools"} == set(allowed)
    for package, others in allowed.items():
        for path in (CHECKOUT / "pijit" / package).rglob("*.py"):
            used = {name.split(".")[1] for name in imported_by(path) if name.startswith("pijit.")}
            assert used <= {package, *others, *FOUNDATIONS}, path
    for name in FOUNDATIONS - packages:
        used = imported_by(CHECKOUT / "pijit" / f"{name}.py")
        assert {n.split(".")[1] for n in used if n.startswith("pijit.")} <= FOUNDATIONS, name


def test_no_modules_import_each_other():
    paths = {
        ".".join(path.relative_to(CHECKOUT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in (CHECKOUT / "pijit").rglob("*.py")
    }
    order = graphlib.TopologicalSorter()
    for module, path in paths.items():
        names = imported_by(path, ast.iter_child_nodes)
        order.add(module, *(name if name in paths else name.rpartition(".")[0] for name in names))
    assert set(order.static_order()) >= set(paths)

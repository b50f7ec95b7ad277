"""The manual's examples run, and the code keeps to its architecture page."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parent.parent
WITH_EXAMPLES = ("interface", "compiling", "reports", "migrating", "recipes", "architecture")
PAGES = ["README.md", *(f"docs/{name}.md" for name in WITH_EXAMPLES)]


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

"""Runs the README's example in the working folder, with whichever pijit is installed."""

import re
import subprocess
import sys
from pathlib import Path

readme = Path(__file__).resolve().parent.parent / "README.md"
example = Path("example.py")
blocks = re.findall(r"```python\n(.*?)```", readme.read_text("utf-8"), re.DOTALL)
example.write_text("\n".join(blocks), "utf-8")
for words in ([], ["-m", "pijit", "explain", "--html", "example.html"], ["-m", "pijit", "run"]):
    subprocess.run([sys.executable, *words, example], check=True)

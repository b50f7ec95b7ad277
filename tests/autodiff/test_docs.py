"""The examples in docs/gradients.md run, and their assertions hold."""

import re
from pathlib import Path

PAGE = Path(__file__).resolve().parents[2] / "docs" / "gradients.md"


def test_the_examples_run():
    examples = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
    namespace = {"__name__": "example"}
    exec(compile("\n".join(examples), str(PAGE), "exec"), namespace)
    assert namespace["fit"].success

"""The page of functions is what the tool would write now."""

import re
from pathlib import Path

from pijit.tools import function_table

PAGE = Path(__file__).resolve().parents[2] / "docs" / "functions.md"


def documented():
    for section in PAGE.read_text().split("\n## ")[1:]:
        title = section.split("`")[1]
        for form, names in re.findall(r"^\| ([a-z, ]+) \| (`.*) \|$", section, re.MULTILINE):
            yield from ((title, name, form) for name in re.findall(r"`(\w+)`", names))


def test_the_page_is_current():
    forms = function_table.forms()
    # Other versions of NumPy and SciPy add and remove functions, and rewrite some as ufuncs.
    same_versions = function_table.versions() in PAGE.read_text()
    leeway = set() if same_versions else {function_table.UFUNC, function_table.LISTED}
    entries = list(documented())
    assert len(entries) > 1000
    for title, name, form in entries:
        actual = forms[title].get(name, form)
        assert actual == form or {actual, form} == leeway, (title, name)


def test_the_page_is_complete():
    if function_table.versions() in PAGE.read_text():
        names = {(title, name) for title, name, _ in documented()}
        for title, functions in function_table.forms().items():
            # Each version of Python adds to `math`.
            assert title == "math" or all((title, name) in names for name in functions)

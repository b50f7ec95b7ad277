"""`report.to_html`: the page's text, and how it behaves in a real browser."""

import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest

import pijit

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)

# Runs after the page's own script, and leaves what it saw in the title.
PROBE = """<script>
const all = (selector) => [...document.querySelectorAll(selector)];
const named = (selector, text) => all(selector).find((each) => each.textContent.includes(text));
const lit = () => all("[role=tabpanel]:not([hidden]) .lit").map((each) => each.textContent);
const seen = {};
named("[data-line]", "np.sqrt").click();
for (const tab of ["graph", "nodes", "capture", "schedule", "LLVM", "assembly"]) {
  named("[role=tab]", tab).click();
  seen[tab] = lit().join("\\n");
}
named("[role=tab]", "graph").click();
named("svg .item", "a call to print").dispatchEvent(new MouseEvent("click", {bubbles: true}));
seen.source = all("[data-line].lit").map((each) => each.textContent).join("\\n");
seen.injected = all("img, b.user").length + (window.injected || 0);
seen.fetched = performance.getEntriesByType("resource").length;
document.title = JSON.stringify(seen);
</script>"""


def lengths(x, steps):
    total = 0
    for step in range(steps):
        total ^= step * 12345
    if total < 0:
        print("</script><script>window.injected=1</script><img src=x><b class=user>")
    return np.sqrt(x * x + total)


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "report.html"
    pijit.explain(lengths, np.ones(100), 10).to_html(path)
    return path


def test_the_page_stands_alone_and_escapes_the_source(page):
    text = page.read_text()
    assert text.count("<script") == 1 and "<img" not in text and "&lt;img src=x&gt;" in text
    assert "http" not in text
    tabs = re.findall(r'role="tab" [^>]*>([^<]*)<', text)
    assert tabs[0] == "graph" and tabs[-3:] == ["schedule", "LLVM", "assembly"]
    assert {"capture", "simplify", "kernels", "guards", "facts", "shapes", "nodes"} <= set(tabs)


def test_names_are_escaped():
    source = compile("def f(x): return x + len('<u>')", "<u>.py", "exec")
    exec(source, scope := {})
    scope["f"].__code__ = scope["f"].__code__.replace(co_name="<u>")
    report = pijit.explain(scope["f"], np.ones(2))
    assert "<u>" not in report.to_html() + report._repr_html_()


@pytest.mark.skipif(BROWSER is None, reason="needs Chromium on PATH")
def test_choosing_a_line_lights_what_came_of_it(page, tmp_path):
    probed = tmp_path / "probed.html"
    probed.write_text(page.read_text().replace("</body>", PROBE + "</body>"))
    flags = ["--headless", "--disable-gpu", "--disable-background-networking"]
    flags += ["--no-first-run", "--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    command = [BROWSER, *flags, f"--user-data-dir={tmp_path}", "--dump-dom", probed.as_uri()]
    document = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    seen = json.loads(html.unescape(re.search("<title>(.*?)</title>", document, re.DOTALL)[1]))
    assert "kernel 1" in seen["graph"] and "print" not in seen["graph"]
    for stage in ("nodes", "capture", "schedule", "LLVM", "assembly"):
        assert "sqrt" in seen[stage] and "12345" not in seen[stage], stage
    assert "print(" in seen["source"] and "np.sqrt" not in seen["source"]
    assert (seen["injected"], seen["fetched"]) == (0, 0)

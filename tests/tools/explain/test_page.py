"""`report.to_html`: the page's text, and how it behaves in a real browser."""

import functools
import html
import json
import os
import re
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest

import pijit

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)

# Runs after the page's own script, and leaves what it saw in the title.
PROBE = """<script>
const all = (selector) => [...document.querySelectorAll(selector)];
const named = (selector, text) => all(selector).find((each) => each.textContent.includes(text));
const shown = (selector) => all(selector).filter((each) => each.checkVisibility());
const text = (elements) => elements.map((each) => each.textContent).join("\\n");
const press = (key) =>
  document.activeElement.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true}));
function show(name) {
  const menu = all("select")[0];
  menu.value = named("option:enabled", name).value;
  menu.dispatchEvent(new Event("change", {bubbles: true}));
}
const seen = {opening: text(shown("[role=tab], .view, select"))};
seen.first = shown(".entry")[0].textContent;
const widths = all("[data-line] .bar span").map((each) => [each.offsetWidth, each.closest("tr")]);
seen.longest = widths.sort((a, b) => b[0] - a[0])[0]?.[1].textContent;
seen.overflows = document.documentElement.scrollWidth > innerWidth;
all(".entry")[0].focus();
press("Enter");
seen.advised = text(all("[data-line].lit"));
all('[data-line][tabindex="0"]')[0].focus();
press("ArrowDown");
press("Enter");
all("[role=tab]")[0].focus();
press("ArrowRight");
for (const name of ["graph", "nodes", "capture", "schedule", "LLVM", "assembly"]) {
  show(name);
  seen[name] = text(all(".view:not([hidden]) .lit").filter((each) => each.checkVisibility()));
}
show("graph");
named("svg .item", "a call to print").dispatchEvent(new MouseEvent("click", {bubbles: true}));
seen.source = text(all("[data-line].lit"));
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
    time.sleep(0.2)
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
    assert re.findall(r'role="tab" [^>]*>([^<]*)<', text) == ["Findings", "Compiler"]
    views = re.findall(r"<option value[^>]*>([^<]*)<", text)
    assert views[0] == "graph" and views[-3:] == ["schedule", "LLVM", "assembly"]
    assert {"capture", "kernels", "guards", "facts", "shapes", "nodes"} <= set(views)
    assert "pijit_position" not in text


def test_names_are_escaped():
    source = compile("def f(x): wait(); return x + len('<u>')", "<u>.py", "exec")
    exec(source, scope := {"wait": type("<u>", (functools.partial,), {})(time.sleep, 0.05)})
    scope["f"].__code__ = scope["f"].__code__.replace(co_name="<u>", co_qualname="<u>")
    report = pijit.explain(scope["f"], np.ones(2))
    assert "<u>" not in report.to_html() + report._repr_html_()


@pytest.mark.skipif(BROWSER is None or sys.platform != "linux", reason="needs Chromium on Linux")
def test_the_page_opens_on_the_times_and_works_by_keyboard(page, tmp_path):
    probed = tmp_path / "probed.html"
    probed.write_text(page.read_text().replace("</body>", PROBE + "</body>"))
    flags = ["--headless", "--disable-gpu", "--disable-background-networking"]
    flags += ["--no-first-run", "--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"]
    flags += ["--window-size=500,800"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    command = [BROWSER, *flags, f"--user-data-dir={tmp_path}", "--dump-dom", probed.as_uri()]
    document = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    seen = json.loads(html.unescape(re.search("<title>(.*?)</title>", document, re.DOTALL)[1]))
    assert seen["opening"].split() == ["Findings", "Compiler"] and not seen["overflows"]
    assert all("sleep" in seen[part] for part in ("first", "longest", "advised"))
    assert "kernel 1" in seen["graph"] and "print" not in seen["graph"]
    for stage in ("nodes", "capture", "schedule", "LLVM", "assembly"):
        assert "sqrt" in seen[stage] and "12345" not in seen[stage], stage
    assert "print(" in seen["source"] and "np.sqrt" not in seen["source"]
    assert (seen["injected"], seen["fetched"]) == (0, 0)

// Choosing a source line, or anything that came of one, lights up both.
"use strict";

// Scrolls only the pane, and only if the element is out of its sight.
function reveal(pane, element) {
  if (!pane || !element) return;
  const offset = element.getBoundingClientRect().top - pane.getBoundingClientRect().top;
  if (offset < 40 || offset > pane.clientHeight - 40) pane.scrollTop += offset - pane.clientHeight / 3;
}

for (const article of document.querySelectorAll("article")) {
  const all = (selector) => [...article.querySelectorAll(selector)];
  const [tabs, lines, views] = ["[role=tab]", "[data-line]", ".view"].map(all);
  const listings = article.querySelector(".listings");

  // The source is one stop for the Tab key, and the arrows move within it.
  function makeCurrent(line) {
    for (const each of lines) each.tabIndex = each === line ? 0 : -1;
  }

  function revealProducts() {
    for (const pane of all(".findings, .view").filter((each) => each.offsetParent)) {
      reveal(pane, pane.querySelector(".lit"));
    }
  }

  function light(keys) {
    for (const each of all(".lit")) each.classList.remove("lit");
    for (const key of keys) {
      for (const each of all(`[data-line="${key}"], [data-at~="${key}"]`)) each.classList.add("lit");
    }
  }

  function showLine(line) {
    if (!line) return;
    makeCurrent(line);
    reveal(listings, line);
  }

  function choose(target) {
    const tab = target.closest("[role=tab]");
    const line = target.closest("[data-line]");
    const product = target.closest("[data-at]");
    if (tab) {
      for (const each of tabs) {
        each.setAttribute("aria-selected", each === tab);
        each.tabIndex = each === tab ? 0 : -1;
        document.getElementById(each.getAttribute("aria-controls")).hidden = each !== tab;
      }
      revealProducts();
    } else if (line) {
      const isAlone = all("[data-line].lit").length === 1;
      light(isAlone && line.classList.contains("lit") ? [] : [line.dataset.line]);
      makeCurrent(line);
      revealProducts();
    } else if (product) {
      light(product.dataset.at.split(" "));
      const first = listings.querySelector(".lit");
      showLine(first);
      first?.scrollIntoView({ block: "nearest" });
    }
  }

  article.addEventListener("click", (event) => choose(event.target));
  article.addEventListener("change", (event) => {
    views.forEach((view, n) => (view.hidden = n !== Number(event.target.value)));
    revealProducts();
  });
  article.addEventListener("keydown", (event) => {
    const { target, key } = event;
    const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
    const stride = { ArrowUp: -1, ArrowDown: 1 }[key];
    if (step && tabs.includes(target)) {
      const next = tabs.at((tabs.indexOf(target) + step) % tabs.length);
      next.focus();
      choose(next);
    } else if (stride && lines.includes(target)) {
      const next = lines[lines.indexOf(target) + stride] ?? target;
      makeCurrent(next);
      next.focus();
    } else if ((key === "Enter" || key === " ") && target.matches("[data-line], [data-at]")) {
      choose(target);
    } else {
      return;
    }
    event.preventDefault();
  });

  // The page opens with the costliest line in sight.
  const costliest = article.querySelector(".entry:has(.figures)")?.dataset.at;
  showLine(lines.find((line) => line.dataset.line === costliest) ?? lines[0]);
}

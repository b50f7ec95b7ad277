// Choosing a source line, or anything that came of one, lights up both.
"use strict";

function reveal(panel) {
  const first = panel && panel.querySelector(".lit");
  if (!first) return;
  const offset = first.getBoundingClientRect().top - panel.getBoundingClientRect().top;
  if (offset < 0 || offset > panel.clientHeight - 40) panel.scrollTop += offset - 60;
}

for (const article of document.querySelectorAll("article")) {
  const tabs = [...article.querySelectorAll("[role=tab]")];
  const panels = [...article.querySelectorAll("[role=tabpanel]")];

  function light(keys, scrolls) {
    for (const each of article.querySelectorAll(".lit")) each.classList.remove("lit");
    for (const key of keys) {
      for (const each of article.querySelectorAll(`[data-line="${key}"], [data-at~="${key}"]`)) {
        each.classList.add("lit");
      }
    }
    tabs.forEach((tab, n) => tab.classList.toggle("holds", !!panels[n].querySelector(".lit")));
    if (scrolls) reveal(panels.find((panel) => !panel.hidden));
  }

  function choose(target) {
    const tab = target.closest("[role=tab]");
    const line = target.closest("[data-line]");
    const product = target.closest("[data-at]");
    if (tab) {
      tabs.forEach((each, n) => {
        each.setAttribute("aria-selected", each === tab);
        panels[n].hidden = each !== tab;
      });
      reveal(panels[tabs.indexOf(tab)]);
    } else if (line) {
      const isAlone = article.querySelectorAll("[data-line].lit").length === 1;
      light(isAlone && line.classList.contains("lit") ? [] : [line.dataset.line], true);
    } else if (product) {
      light(product.dataset.at.split(" "), false);
    }
  }

  article.addEventListener("click", (event) => choose(event.target));
  article.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && event.target.dataset.line) choose(event.target);
  });
}

// The page reads well without this. It opens linked cells, filters, and copies commands.
const filter = document.getElementById("filter");

function applyFilter() {
  const [search, onlyTrouble] = filter.querySelectorAll("input");
  const words = search.value.toLowerCase().split(/\s+/);
  let shown = 0;
  for (const section of document.querySelectorAll(".scenario")) {
    const name = section.querySelector("h2").textContent;
    for (const cell of section.querySelectorAll(".cell")) {
      const summary = cell.firstElementChild;
      const text = `${name} ${summary.textContent}`.toLowerCase();
      const quiet = summary.querySelector(".pass:not(.loud), .skipped");
      cell.hidden = (onlyTrouble.checked && quiet) || !words.every((word) => text.includes(word));
      if (!cell.hidden) shown += 1;
    }
    section.hidden = !section.querySelector(".cell:not([hidden])");
  }
  filter.querySelector("output").value = search.value || onlyTrouble.checked ? `${shown} shown` : "";
}

function reveal(hash) {
  const target = document.getElementById(hash.slice(1));
  if (!target) return;
  if (target.closest("[hidden]")) filter.reset(), applyFilter();
  if (target.matches("details")) target.open = true;
  target.scrollIntoView();
}

document.addEventListener("click", ({ target }) => {
  const link = target.closest("a[href^='#']");
  if (link) reveal(link.hash);
  if (target.matches(".command button")) {
    const code = target.previousElementSibling;
    getSelection().selectAllChildren(code);
    navigator.clipboard?.writeText(code.textContent).then(() => (target.textContent = "Copied"));
  }
});

if (filter) {
  filter.hidden = false;
  filter.addEventListener("input", applyFilter);
  filter.addEventListener("submit", (event) => event.preventDefault());
}
document.documentElement.classList.add("scripted");
addEventListener("hashchange", () => reveal(location.hash));
reveal(location.hash);

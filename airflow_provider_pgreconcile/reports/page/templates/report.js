// The page is complete without this script, which adds sorting, filters and copying.
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const collator = new Intl.Collator(undefined, { numeric: true });

function sortBy(heading) {
  const direction = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");

  const order = (row) => row.cells[heading.cellIndex].dataset.order ?? row.cells[heading.cellIndex].textContent.trim();
  const compare = (a, b) => Number(a) - Number(b) || collator.compare(a, b);
  const body = heading.closest("table").tBodies[0];
  body.append(...[...body.rows].sort((a, b) => direction * compare(order(a), order(b))));
}

for (const heading of all(".sortable thead th")) {
  const button = Object.assign(document.createElement("button"), { type: "button", textContent: heading.textContent });
  button.addEventListener("click", () => sortBy(heading));
  heading.replaceChildren(button);
}

function setUpFilters(form) {
  const selects = all("select", form);
  const valueIn = (row, select) => row.querySelector(`[data-filter=${select.name}]`).textContent;
  const folded = (text) => text.normalize().toLocaleLowerCase();
  const rows = all(".findings tbody tr");
  for (const select of selects) {
    const values = new Set(rows.map((row) => valueIn(row, select)));
    select.append(...[...values].sort(collator.compare).map((value) => new Option(value, value)));
  }

  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", () => {
    const words = folded(form.elements.text.value).split(" ").filter(Boolean);
    const chosen = selects.filter((select) => select.value);
    for (const row of rows) {
      const text = folded(row.textContent);
      row.hidden = !words.every((word) => text.includes(word)) || chosen.some((one) => valueIn(row, one) !== one.value);
    }
    const isFiltered = words.length + chosen.length > 0;
    for (const group of all(".findings")) {
      const shown = all("tbody tr:not([hidden])", group).length;
      group.querySelector(".shown").textContent = shown.toLocaleString("en");
      if (isFiltered) group.open = shown > 0;
    }
    const matches = rows.filter((row) => !row.hidden).length;
    form.querySelector("output").value = isFiltered ? `${matches} of the ${rows.length} findings on this page match.` : "";
  });
  form.hidden = false;
}
all(".filters").forEach(setUpFilters);

for (const button of all(".command button")) {
  button.hidden = false;
  button.addEventListener("click", () => {
    // The clipboard's own API is closed to a page that is opened from a file or in a frame.
    getSelection().selectAllChildren(button.previousElementSibling);
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  });
}

let openedForPrint = [];
addEventListener("beforeprint", () => {
  openedForPrint = all("details:not([open]):not(.findings)");
  for (const details of openedForPrint) details.open = true;
});
addEventListener("afterprint", () => openedForPrint.forEach((details) => (details.open = false)));

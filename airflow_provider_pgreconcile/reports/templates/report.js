const collator = new Intl.Collator(undefined, { numeric: true });

function sortBy(heading) {
  const direction = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");

  const order = (row) => row.cells[heading.cellIndex].dataset.order ?? row.cells[heading.cellIndex].textContent;
  const compare = (a, b) => Number(a) - Number(b) || collator.compare(a, b);
  const body = heading.closest("table").tBodies[0];
  body.append(...[...body.rows].sort((a, b) => direction * compare(order(a), order(b))));
}

for (const heading of document.querySelectorAll("th")) heading.addEventListener("click", () => sortBy(heading));

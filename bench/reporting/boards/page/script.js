// Rows are sorted within their group, so that no order ranks unequal rows together.
function sortBy(heading) {
  const table = heading.closest("table"), numeric = heading.classList.contains("number");
  const before = heading.getAttribute("aria-sort");
  const descending = before ? before === "ascending" : numeric && heading.cellIndex > 0;
  for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
  const value = row => {
    const cell = row.cells[heading.cellIndex];
    return numeric ? parseFloat(cell.dataset.value) : cell.textContent;
  };
  const order = ([a], [b]) => {
    const x = value(a), y = value(b);
    if (numeric && (isNaN(x) || isNaN(y))) return isNaN(x) - isNaN(y);  // empty cells go last
    return (numeric ? x - y : x.localeCompare(y)) * (descending ? -1 : 1);
  };
  for (const group of table.tBodies) {
    const pairs = [...group.querySelectorAll(".system")].map(row => [row, row.nextElementSibling]);
    group.append(...pairs.sort(order).flat());
  }
}

document.addEventListener("click", event => {
  const cell = event.target.closest("th"), button = cell?.querySelector("button");
  if (!button) return;
  if (cell.scope === "col") return sortBy(cell);
  const details = cell.parentNode.nextElementSibling;
  details.hidden = !details.hidden;
  button.setAttribute("aria-expanded", !details.hidden);
});

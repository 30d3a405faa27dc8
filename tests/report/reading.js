(part) => {
  const all = (element, selector) => [...element.querySelectorAll(selector)];
  const text = (element, selector) => element.querySelector(selector)?.textContent ?? null;
  const panel = () => document.querySelector("article:not([hidden]) .explorer");

  // What a click opens, or null if it doesn't bring the focus to the panel.
  function opened(target) {
    document.activeElement.blur();
    target.dispatchEvent(new MouseEvent("click", { bubbles: true }));
    if (document.activeElement !== panel()) return null;
    const more = panel().querySelector(".more");
    while (!more.hidden) more.click();
    const pairs = all(panel(), ".pair").map((pair) => ({
      topic: text(pair, ".topic span"),
      prompts: all(pair, ".prompt").map((prompt) => prompt.textContent),
      texts: all(pair, ".text").map((text) => text.textContent),
      verdicts: all(pair, ".verdict").map((verdict) => verdict.textContent),
    }));
    return { caption: text(panel(), ".caption"), pairs };
  }

  function points(figure) {
    const marks = all(figure, ".role-mark:is(.mark-symbol, .mark-rect) path").filter((path) => path.__data__.datum.series);
    return marks.map((target) => ({ target, row: target.__data__.datum, x: target.__data__.x, y: target.__data__.y }));
  }

  function line(target) {
    const cells = all(target, "td[data-label]").map((cell) => [cell.dataset.label, cell.textContent]);
    return { target, row: target.row, name: text(target, "th"), cells: Object.fromEntries(cells) };
  }

  const charts = Object.fromEntries(all(part, "[data-chart]").map((figure) => [figure.dataset.chart, points(figure)]));
  const tables = Object.fromEntries(all(part, "[data-table]").map((table) => [table.dataset.table, all(table, "tbody tr").map(line)]));
  const rules = (figure) => all(figure, ".role-mark.mark-rule line").map((line) => line.__data__.datum);
  const cleanLines = (figure) => rules(figure).filter((row) => !row.series && "topic" in row);
  const levels = Object.fromEntries(all(part, "[data-chart]").map((figure) => [figure.dataset.chart, cleanLines(figure)]));
  // A change of address is slow, so the points of one dose are clicked one after another.
  const dose = ({ row }) => [row.goal, row.series, row.site, row.topic, row.dose].join();
  const items = [...Object.values(charts), ...Object.values(tables)].flat().sort((a, b) => dose(a).localeCompare(dose(b)));
  for (const item of items) Object.assign(item, { opens: opened(item.target), target: null });
  if (!panel().hidden) panel().querySelector(".close").click();
  return JSON.stringify({ charts, levels, tables });
}

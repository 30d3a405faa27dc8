// Tables. Python has worded every cell, for every choice of the menus: this shows the rows that match.
function bar(row, measure) {
  const signed = measure === "difference";
  const element = make("span", signed ? "bar signed" : "bar", make("i", ""), make("b", ""));
  element.style.color = signed ? (row.within_noise ? "#9aa1a9" : "") : (colours.get(row.method) ?? "#9aa1a9");
  for (const [name, value] of Object.entries({ at: row[measure], low: row.low ?? row[measure], high: row.high ?? row[measure] })) {
    element.style.setProperty(`--${name}`, `${100 * (signed ? (1 + value) / 2 : value)}%`);
  }
  return make("td", "plot", row[measure] !== null && element);
}

function nameCell(row, text, opens, meaning) {
  const parts = text.split(/ \[([^\]]+)\]/).map((part, at) => (at % 2 ? make("span", "tag", part) : part));
  const name = opens ? button("link", null, parts.shift()) : parts.shift();
  return make("th", "", row.series && row.method && dot(row.method), name, ...parts, meaning && make("span", "meaning", meaning));
}

function figureCell(text, heading, side, main) {
  const [value, interval] = main ? text.split(/ (?=\()/) : [];
  const cell = main ? make("td", "rate", make("strong", "", value), " ", make("span", "aside", interval)) : make("td", text === "–" ? `${side} blank` : side, text);
  cell.dataset.label = heading.replace("-\n", "-").replace("\n", " ");
  return cell;
}

class Table {
  constructor(element, part) {
    const stored = part.data.tables[element.dataset.table];
    Object.assign(this, { element, part, bar: stored.bar, opens: stored.opens, alignment: stored.alignment, rows: unpack(stored.figures) });
    this.headings = stored.cells.map(([heading]) => heading);
    const cells = unpack(stored.cells.map(([, ...column], at) => [at, ...column]));
    this.cells = new Map(this.rows.map((row, at) => [row, Object.values(cells[at])]));

    const headings = [...element.querySelectorAll("thead th")];
    headings.forEach((cell, at) => (cell.className = at === 1 && this.bar ? "" : this.alignment[at]));
    const ends = { difference: ["−100", "0", "+100"], probability: ["0", "1"] }[this.bar] ?? ["0%", "100%"];
    if (this.bar) headings[1].after(make("th", "plot", make("span", "ends", ...ends.map((end) => make("span", "", end)))));

    const name = element.dataset.table.replace(/_0$/, "");
    this.every = Object.assign(make("input", ""), { type: "checkbox", onchange: () => this.show() });
    this.toggle = make("label", "", this.every, "Every layer");
    const savers = [
      saver("CSV", part, name, () => csv(this.shown, stored.saved)),
      saver("LaTeX", part, name, () => latex(this.shown.map((row) => this.cells.get(row)), this.headings, this.alignment)),
    ];
    element.append(make("div", "tools", this.toggle, ...savers));
  }

  show() {
    const { selection, data } = this.part;
    this.toggle.hidden = selection.layer !== null || !this.rows.some((row) => row.best === false);
    this.shown = matching(this.rows, selection, this.every.checked);
    if (this.shown.every((row) => row.series === "clean")) this.shown = [];
    const lines = this.shown.map((row) => {
      const [name, ...figures] = this.cells.get(row);
      const cells = figures.map((text, at) => figureCell(text, this.headings[at + 1], this.alignment[at + 1], this.bar && !at));
      if (this.bar) cells.splice(1, 0, bar(row, this.bar));
      const explain = this.element.matches(".explained") && row === this.shown.find((other) => other.series === row.series);
      const line = make("tr", "", nameCell(row, name, this.opens, explain && data.methods.get(seriesName(row))), ...cells);
      if (this.opens) line.onclick = () => choose(row, line.querySelector("button"));
      return Object.assign(line, { row });
    });
    this.element.querySelector("tbody").replaceChildren(...lines);
    this.element.classList.toggle("empty", !lines.length);
    this.mark();
  }

  mark() {
    for (const line of this.element.querySelectorAll("tbody tr")) {
      line.querySelector("button")?.setAttribute("aria-pressed", isOpen(line.row, this.part.selection.open));
    }
  }
}

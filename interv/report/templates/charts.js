// Drawing the charts at the width that the page gives them.
const CELL = 56; // a heat map's column and row, as rows.py draws them
const CELL_HEIGHT = 32;
const PIXELS_PER_LETTER = 5.8;
const LEGEND_SYMBOL = 26;
const [ERRORS, WARNINGS] = [1, 2]; // Vega's log levels, which its bundle doesn't export

function legendLabels(spec) {
  const domain = spec.encoding?.shape?.scale?.domain ?? [];
  return [...domain, ...(spec.layer ?? []).flatMap(legendLabels)];
}

// The most columns that fit, when each is as wide as its longest label.
function legendColumns(labels, room) {
  for (let columns = labels.length; columns > 1; columns--) {
    const widths = Array(columns).fill(0);
    labels.forEach((label, at) => (widths[at % columns] = Math.max(widths[at % columns], label.length)));
    if (widths.reduce((sum, letters) => sum + letters * PIXELS_PER_LETTER + LEGEND_SYMBOL, 0) < room) return columns;
  }
  return 1;
}

// A cell may shrink until its figure just fits. Past that, the chart scrolls.
function fitHeatMap(spec, room, filters) {
  const rows = Object.values(spec.datasets).flat();
  const shown = rows.filter((row) => matches(row, filters, rows.some((row) => row.topic === null)));
  const distinct = (key) => [...new Set(shown.map((row) => row[key]))];
  const columns = distinct(spec.layer[0].encoding.x.field);
  const cell = Math.max(0.68 * CELL, Math.min(2 * CELL, (room - spec.config.axis.labelLimit + 20) / columns.length));
  Object.assign(spec, { width: cell * columns.length, height: CELL_HEIGHT * distinct("row").length });
  if (columns.every((label) => label.length * PIXELS_PER_LETTER < cell)) {
    for (const layer of spec.layer) layer.encoding.x.axis.labelAngle = 0;
  }
}

class Figure {
  constructor(element, stored) {
    Object.assign(this, { element, stored, chart: element.querySelector(".chart") });
    this.isHeatMap = stored.layer?.[0].mark?.type === "rect" && stored.usermeta.rows;
    const text = JSON.stringify({ ...stored, title: null });
    this.heeds = ["topic", "layer", "schedule"].filter((name) => new RegExp(`=== ${name}\\b`).test(text));
    const name = element.dataset.chart;
    element.append(make("div", "tools", saver("SVG", `${name}.svg`, () => svg(this.view)), saver("PNG", `${name}.png`, () => png(this.view))));
    this.points = new Points(this.chart);
  }

  async draw(filters) {
    const spec = structuredClone(this.stored);
    const room = (this.room = this.chart.clientWidth);
    for (const key in spec.datasets) spec.datasets[key] = unpack(page.datasets[key]);
    for (const parameter of spec.params) parameter.value = filters[parameter.name] ?? parameter.value;
    delete spec.title; // the page's own heading wraps, and a chart's can't
    spec.config.axis.labelLimit = Math.min(260, room * 0.45);
    if (this.isHeatMap) {
      fitHeatMap(spec, room, filters);
    } else {
      const columns = legendColumns(legendLabels(spec), room - 70);
      Object.assign(spec.config.legend, { orient: "bottom", direction: "horizontal", columns, labelLimit: room - 90 });
      Object.assign(spec, { width: room, height: Math.min(spec.height, room * 0.75) });
      if (room < 400) spec.config.axisQuantitative.tickCount = 4;
      spec.autosize = { type: "fit-x", contains: "padding", resize: true };
    }
    this.view?.finalize();
    // A filter may leave a chart empty. The page says so, and Vega needn't warn of it.
    const logLevel = Object.values(filters).some(Boolean) ? ERRORS : WARNINGS;
    this.view = (await vegaEmbed(this.chart, spec, { actions: false, renderer: "svg", logLevel })).view;
  }

  async show(filters) {
    if (this.isHeatMap || this.room !== this.chart.clientWidth) {
      await this.draw(filters);
    } else {
      for (const [name, value] of Object.entries(filters)) this.view.signal(name, value);
      await this.view.logLevel(ERRORS).runAsync();
    }
    this.element.querySelector(".scope").textContent = this.heeds.map((name) => filters[name]).filter(Boolean).join(", ");
    const marks = [...this.chart.querySelectorAll(".role-mark path")];
    this.element.classList.toggle("empty", !marks.some((mark) => mark.__data__?.datum?.series));
    this.points.find();
  }

  mark() {
    this.points.mark();
  }
}

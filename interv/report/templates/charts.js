// Drawing the charts, of the rows that the selection allows and at the width that the page gives them.
const CELL = 56; // a heat map's column and row, as rows.py draws them
const CELL_HEIGHT = 32;
const PIXELS_PER_LETTER = 5.8;
const LEGEND_SYMBOL = 26;
const SAVED_WIDTH = 900; // the room for a heat map in a file
const [ERRORS, WARNINGS] = [1, 2]; // Vega's log levels, which its bundle doesn't export
const READ_BY_MENU = { topic: "topic", layer: "site", schedule: "schedule" };

const layersOf = (spec) => [spec, ...(spec.layer ?? []).flatMap(layersOf)];

// The scales that give each series its colour and its shape.
function seriesScales(spec) {
  const channels = layersOf(spec).flatMap(({ encoding }) => [encoding?.color, encoding?.shape]);
  return channels.filter((channel) => channel?.field === "series").map((channel) => channel.scale);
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
function fitHeatMap(spec, room) {
  const rows = Object.values(spec.datasets).flat();
  const columns = distinct(rows.map((row) => row[spec.layer[0].encoding.x.field]));
  const cell = Math.max(0.68 * CELL, Math.min(2 * CELL, (room - spec.config.axis.labelLimit + 20) / columns.length));
  Object.assign(spec, { width: cell * columns.length, height: CELL_HEIGHT * distinct(rows.map((row) => row.row)).length });
  if (columns.every((label) => label.length * PIXELS_PER_LETTER < cell)) {
    for (const layer of spec.layer) layer.encoding.x.axis.labelAngle = 0;
  }
}

function fitPlot(spec, room) {
  const columns = legendColumns(seriesScales(spec)[0].domain, room - 70);
  Object.assign(spec.config.legend, { orient: "bottom", direction: "horizontal", columns, labelLimit: room - 90 });
  Object.assign(spec, { width: room, height: Math.min(spec.height, room * 0.75) });
  if (room < 400) spec.config.axisQuantitative.tickCount = 4;
  spec.autosize = { type: "fit-x", contains: "padding", resize: true };
}

class Figure {
  constructor(element, part) {
    const name = element.dataset.chart;
    Object.assign(this, { element, part, stored: part.data.charts[name], chart: element.querySelector(".chart") });
    this.isHeatMap = this.stored.layer[0].mark?.type === "rect" && this.stored.usermeta.rows;
    const rows = Object.keys(this.stored.datasets).map((key) => page.datasets[key][0]);
    this.heeds = MENUS.filter((menu) => rows.some((row) => READ_BY_MENU[menu] in row));
    const savers = [saver("SVG", part, name, async () => svg(await this.forFile())), saver("PNG", part, name, async () => png(await this.forFile()))];
    element.append(make("div", "tools", ...savers));
    this.points = new Points(this.chart);
  }

  get scope() {
    return joined(...this.heeds.map((menu) => this.part.selection[menu]));
  }

  // The chart with only the rows that the selection allows, and only their series in its legend.
  spec() {
    const spec = structuredClone(this.stored);
    for (const key in spec.datasets) {
      spec.datasets[key] = matching(page.datasets[key], this.part.selection).map((row) => ({ ...row, on_show: true }));
    }
    const shown = new Set(Object.values(spec.datasets).flatMap((rows) => rows.map((row) => row.series)));
    for (const scale of seriesScales(spec)) {
      scale.range = scale.range.filter((_, at) => shown.has(scale.domain[at]));
      scale.domain = scale.domain.filter((series) => shown.has(series));
    }
    return spec;
  }

  async embed(element, spec) {
    // A menu may leave a chart empty. The page says so, and Vega needn't warn of it.
    const logLevel = this.part.scope ? ERRORS : WARNINGS;
    return (await vegaEmbed(element, spec, { actions: false, renderer: "svg", logLevel })).view;
  }

  // A file has no page around it, so its title names the measure, the model and the topics.
  forFile() {
    const spec = this.spec();
    const { selection, data } = this.part;
    const allTopics = this.heeds.includes("topic") && !selection.topic && data.topics;
    const [model, ...key] = [spec.title.subtitle].flat();
    spec.title.subtitle = [model, joined(allTopics, this.scope), ...key].filter(Boolean);
    if (this.isHeatMap) fitHeatMap(spec, SAVED_WIDTH);
    return this.embed(make("div", ""), spec);
  }

  async show() {
    const room = this.chart.clientWidth;
    const wanted = JSON.stringify([room, this.heeds.map((menu) => this.part.selection[menu])]);
    if (wanted !== this.drawn) {
      this.drawn = wanted;
      await this.draw(room);
    }
    this.points.mark(this.part.selection.open);
  }

  async draw(room) {
    const spec = this.spec();
    delete spec.title; // the page's own heading wraps, and a chart's can't
    spec.config.axis.labelLimit = Math.min(260, room * 0.45);
    (this.isHeatMap ? fitHeatMap : fitPlot)(spec, room);
    this.element.querySelector(".scope").textContent = this.scope;
    this.view?.finalize();
    this.chart.replaceChildren();
    const hasSeries = this.isHeatMap ? spec.height > 0 : seriesScales(spec)[0].domain.length > 0;
    if (hasSeries) this.view = await this.embed(this.chart, spec);
    const marks = [...this.chart.querySelectorAll(".role-mark path")];
    this.element.classList.toggle("empty", !marks.some((mark) => mark.__data__?.datum?.series));
    this.points.find();
  }
}

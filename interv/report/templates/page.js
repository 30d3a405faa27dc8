// Bringing the whole page into line with the URL's fragment.
const NO_FILTERS = { topic: null, layer: null, schedule: null };
const FILTERS_HEIGHT = 100; // with a margin
const articles = [...document.querySelectorAll("article")];
const tabs = [...document.querySelectorAll(".tabs button")];

class Part {
  constructor(element, run) {
    Object.assign(this, { element, run, form: element.querySelector(".filters") });
    const all = (selector) => [...element.querySelectorAll(selector)];
    this.tables = all("[data-table]").map((table) => new Table(table, run.tables[table.dataset.table], run.methods));
    this.figures = all("[data-chart]").map((figure) => new Figure(figure, run.charts[figure.dataset.chart]));
    if (!this.form) return;
    this.explorer = new Explorer(element.querySelector(".explorer"), run);
    element.querySelector(".opening").replaceChildren(...this.explorer.opening());
    this.form.onchange = ({ target }) => go({ [target.name]: target.value, of: null });
    this.form.querySelector(".read")?.addEventListener("click", ({ target }) => choose(run.opening, target));
  }

  // A value that this run doesn't have is no filter.
  filters(wanted) {
    const filters = { ...NO_FILTERS };
    for (const select of this.form?.querySelectorAll("select") ?? []) {
      const option = [...select.options].find((option) => option.value === wanted[select.name]);
      filters[select.name] = (select.value = option?.value ?? "") || null;
    }
    return filters;
  }

  async show(wanted) {
    const filters = this.filters(wanted);
    const key = JSON.stringify(filters);
    this.explorer?.show(filters, wanted);
    if (key !== this.key) {
      const scope = Object.values(filters).filter(Boolean).join(", ");
      for (const label of this.element.querySelectorAll("h2 .scope")) label.textContent = scope;
      for (const sentence of this.element.querySelectorAll(".unfiltered")) sentence.hidden = Boolean(scope);
      for (const table of this.tables) table.show(filters);
      for (const section of this.element.querySelectorAll(".examples")) showExamples(section, this.run, filters);
    }
    const stale = this.figures.filter((figure) => key !== this.key || figure.room !== figure.chart.clientWidth);
    this.key = key;
    await Promise.all(stale.map((figure) => figure.show(filters)));
    for (const part of [...this.tables, ...this.figures]) part.mark();
  }
}

const parts = [];
const compared = document.getElementById("comparison");
const comparison = compared && new Part(compared, page);
const place = () => (articles[state().run] instanceof Element ? Number(state().run) : 0);
const current = () => (parts[place()] ??= new Part(articles[place()], page.runs[place()]));
let drawing = Promise.resolve();

function render() {
  document.body.ariaBusy = true;
  const drawn = (drawing = drawing.catch(() => {}).then(async () => {
    articles.forEach((article, at) => (article.hidden = at !== place()));
    tabs.forEach((tab, at) => (tab.ariaPressed = at === place()));
    await Promise.all([current().show(state()), comparison?.show({})]);
  }));
  drawn.finally(() => drawn === drawing && (document.body.ariaBusy = false));
}

// Open the texts behind a row, a cell or a point, and keep it in sight above them.
async function choose(row, opener, nearby = []) {
  const elsewhere = "place" in row ? { ...NO_FILTERS, run: row.place } : {};
  go({ ...elsewhere, ...textsOf(row), why: null });
  const explorer = Object.assign(current().explorer, { opener, nearby });
  await drawing;
  explorer.panel.focus({ preventScroll: true });
  const [own, whole, panel] = [opener, opener.closest("svg, tr") ?? opener, explorer.panel].map((part) => part.getBoundingClientRect());
  if (own.bottom + 24 > panel.top) scrollBy(0, Math.min(whole.bottom - panel.top, own.top - FILTERS_HEIGHT));
}

tabs.forEach((tab, run) => (tab.onclick = () => go({ run, texts: null, dose: null, of: null, why: null })));
addEventListener("keydown", ({ key }) => key === "Escape" && state().texts && current().explorer.close());
addEventListener("hashchange", render);
let [width, waiting] = [innerWidth];
addEventListener("resize", () => {
  if (innerWidth === width) return; // a phone's address bar changes only the height
  width = innerWidth;
  clearTimeout(waiting);
  waiting = setTimeout(render, 150);
});
render();

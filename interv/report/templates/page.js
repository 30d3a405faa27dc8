// Bringing the whole page into line with the selection.
const articles = [...document.querySelectorAll("article")];
const tabs = [...document.querySelectorAll(".tabs button")];

// The tables and charts of one run, or of the comparison above the runs, which has no menus.
class Part {
  selection = NO_SELECTION;

  constructor(element, data) {
    Object.assign(this, { element, data });
    this.tables = this.all("[data-table]").map((table) => new Table(table, this));
    this.figures = this.all("[data-chart]").map((figure) => new Figure(figure, this));
  }

  all(selector) {
    return [...this.element.querySelectorAll(selector)];
  }

  get scope() {
    return joined(...MENUS.map((name) => this.selection[name]));
  }

  fileName(name, extension) {
    return `${joined(this.data.model, name, this.scope).replace(/[^\p{L}\p{N}_]+/gu, "-")}.${extension}`;
  }

  show(selection) {
    this.selection = selection;
    const menus = JSON.stringify(MENUS.map((name) => selection[name]));
    if (menus !== this.menus) this.followMenus();
    this.menus = menus;
    for (const table of this.tables) table.mark();
  }

  followMenus() {
    for (const table of this.tables) table.show();
  }

  draw() {
    return Promise.all(this.figures.map((figure) => figure.show()));
  }
}

class RunPart extends Part {
  constructor(element, run) {
    super(element, run);
    this.form = element.querySelector(".filters");
    this.read = this.form.querySelector(".read");
    this.explorer = new Explorer(element.querySelector(".explorer"), run);
    element.querySelector(".opening").replaceChildren(...openingExample(run));
    // Open texts follow a menu, so they give up their own topic and layer.
    this.form.onchange = ({ target }) => {
      const follows = { topic: { of: null }, layer: { site: null } }[target.name];
      go({ [target.name]: target.value, ...follows, why: null });
    };
    this.read.onclick = () => choose(this.leader(), this.read);
    element.querySelector(".copy").onclick = async ({ target }) => {
      const commands = element.querySelector("pre");
      getSelection().selectAllChildren(commands);
      await navigator.clipboard.writeText(commands.textContent);
      target.textContent = "Copied";
    };
  }

  // The first method on show.
  leader() {
    const rows = this.tables.filter((table) => table.opens).flatMap((table) => table.shown);
    return rows.find((row) => row.role === "method") ?? rows[0];
  }

  show(selection) {
    super.show(selection);
    this.explorer.show(selection.open);
  }

  followMenus() {
    super.followMenus();
    const { selection, scope } = this;
    for (const name of MENUS) this.form.elements[name].value = selection[name] ?? "";
    for (const label of this.all("h2 .scope")) label.textContent = scope;
    for (const sentence of this.all(".unfiltered")) sentence.hidden = Boolean(scope);
    for (const section of this.all("[data-topic]")) section.hidden = !matches({ topic: section.dataset.topic }, selection, false);
    for (const section of this.all(".examples")) showExamples(section, this.data, selection);
    this.read.disabled = !this.leader();
  }
}

const parts = [];
const compared = document.getElementById("comparison");
const comparison = compared && new Part(compared, page);
comparison?.show(NO_SELECTION);
let current;
let drawing = Promise.resolve();

function render() {
  const wanted = fragment();
  const place = Math.max(articles.findIndex((article) => article.dataset.run === wanted.run), 0);
  articles.forEach((article, at) => (article.hidden = at !== place));
  tabs.forEach((tab, at) => (tab.ariaPressed = at === place));
  current = parts[place] ??= new RunPart(articles[place], page.runs[place]);
  current.show(select(current.data, wanted));
  remember(place, current.selection);

  // Charts draw in their own time, one selection after another.
  document.body.ariaBusy = true;
  const drawn = (drawing = drawing.catch(() => {}).then(() => Promise.all([current.draw(), comparison?.draw()])));
  drawn.finally(() => drawn === drawing && (document.body.ariaBusy = false));
}

// Opens the texts behind a row, a cell or a point. `nearby` are the other points at that spot.
function choose(row, opener, nearby = []) {
  go({ ...("place" in row ? inRun(row.place) : CLOSED), ...textsOf(row) });
  if (current.selection.open) current.explorer.openedFrom(opener, nearby);
}

tabs.forEach((tab, run) => (tab.onclick = () => go(inRun(run))));
addEventListener("keydown", ({ key }) => key === "Escape" && current.selection.open && current.explorer.close());
addEventListener("hashchange", render);
let [width, waiting] = [innerWidth];
addEventListener("resize", () => {
  if (innerWidth === width) return; // a phone's address bar changes only the height
  width = innerWidth;
  clearTimeout(waiting);
  waiting = setTimeout(render, 150);
});
render();

// Wiring the filters, the charts and the tabs together.
function setUp(article) {
  const run = page.runs[article.dataset.run];
  const filters = { topic: null, layer: null, schedule: null };
  const form = article.querySelector(".filters");
  const section = article.querySelector(".explorer");
  const explorer = section && new Explorer(section, run, filters);
  const examples = article.querySelector(".examples");
  const charts = [...article.querySelectorAll("[data-chart]")];

  async function drawOne(element) {
    const view = await draw(element, run.charts[element.dataset.chart], filters);
    view.addEventListener("click", (_, item) => {
      if (item?.mark.marktype !== "symbol" || item.datum?.step === undefined) return;
      explorer.show(item.datum);
      section.scrollIntoView({ behavior: "smooth", block: "nearest" });
    });
  }

  form?.addEventListener("change", () => {
    const { topic, layer, schedule } = form.elements;
    filters.topic = topic.value === "" ? null : run.topics[topic.value];
    filters.layer = layer.value || null;
    filters.schedule = schedule.value || null;
    for (const element of charts) refilter(element, filters);
    explorer.show();
    if (examples) showExamples(examples, run, filters.topic);
  });
  explorer?.show(run.opening ?? undefined);
  examples?.querySelector(".more").addEventListener("click", () => examples.classList.add("all"));
  if (examples) showExamples(examples, run, null);
  return () => Promise.all(charts.map(drawOne));
}

const articles = [...document.querySelectorAll("article")];
const tabs = [...document.querySelectorAll("[data-show]")];
const drawers = [];
let current = 0;

async function drawPage() {
  document.body.setAttribute("aria-busy", "true");
  articles.forEach((article, place) => (article.hidden = place !== current));
  tabs.forEach((tab, place) => tab.setAttribute("aria-pressed", place === current));
  const compared = [...document.querySelectorAll("[data-compared]")];
  try {
    drawers[current] ??= setUp(articles[current]);
    await Promise.all([drawers[current](), ...compared.map((element, place) => draw(element, page.compared[place]))]);
  } finally {
    document.body.setAttribute("aria-busy", "false");
  }
}

let drawing = drawPage();
const redraw = () => (drawing = drawing.then(drawPage));
tabs.forEach((tab, place) => (tab.onclick = () => ((current = place), redraw())));

let width = innerWidth;
let waiting;
addEventListener("resize", () => {
  if (innerWidth === width) return; // a phone's address bar changes only the height
  width = innerWidth;
  clearTimeout(waiting);
  waiting = setTimeout(redraw, 150);
});

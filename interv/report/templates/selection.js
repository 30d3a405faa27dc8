// The selection: a run's three menus, and the texts that are open. Everything on show follows from it alone.
// It is kept in the address's fragment, so that links and Back work.
const MENUS = ["topic", "layer", "schedule"];
const NO_SELECTION = { topic: null, layer: null, schedule: null, open: null };
const CLOSED = { texts: null, site: null, of: null, dose: null, only: null, why: null };

// menus.py describes the columns. Where rows are `pooled`, those with no topic stand for all the topics.
function matches(row, { topic, layer, schedule }, pooled) {
  const ofTopic = !("topic" in row) || row.topic === topic || (topic === null && !pooled);
  const atLayer = layer === null ? row.best !== false : (row.site ?? layer) === layer;
  const onSchedule = schedule === null || (row.schedule ?? schedule) === schedule || row.role === "baseline";
  return ("for_topic" in row ? row.for_topic === topic : ofTopic) && ("view" in row ? row.view === layer : atLayer) && onSchedule;
}

function matching(rows, selection, everyLayer = false) {
  const pooled = rows.some((row) => row.topic === null);
  return rows.filter((row) => matches(everyLayer ? { ...row, best: true } : row, selection, pooled));
}

function purpose(row) {
  if (row.kind === "no edit") return "no edit";
  if (row.goal === "suppress") return row.series === "clean" ? "for suppression" : "suppressing";
  return null;
}

const seriesName = (row) => joined(row.series, purpose(row));
const entryName = (row) => joined(row.series, row.site, purpose(row));

// Whether a row or a point is about one entry, and not about a pair or a cell that wasn't run.
const hasTexts = (row) => Boolean(row?.series && !row.other && (row.goal || row.series === "clean" || row.kind === "no edit"));

// With no dose, these are the texts that the leaderboard counted.
function textsOf(row) {
  const dose = row.series === "clean" ? null : row.dose;
  return { texts: seriesName(row), site: row.site ?? null, of: row.topic ?? null, dose: dose ?? null, only: row.only ?? null };
}

// A row that doesn't depend on the topic is open under any.
function isOpen(row, open) {
  return Boolean(open) && Object.entries(textsOf({ topic: open.of, ...row })).every(([key, value]) => open[key] === value);
}

// The texts that are nearest to those wanted, among those that the menus allow. Null if the series has none.
function openTexts(run, menus, wanted) {
  const of = menus.topic ?? wanted.of ?? null;
  const allowed = matching(run.sets, { ...menus, topic: of }, true);
  let sets = allowed.filter((set) => seriesName(set) === wanted.texts);
  if (!sets.length) return null;
  for (const key of ["site", "dose", "only"]) {
    const fitting = sets.filter((set) => set[key] === (wanted[key] ?? null));
    if (fitting.length) sets = fitting;
  }
  const { site, dose, only } = sets[0];
  sets = sets.filter((set) => set.site === site && set.dose === dose && set.only === only);
  return { texts: wanted.texts, site, of, dose, only, why: wanted.why ?? null, sets, allowed };
}

// What the fragment asks for, cut down to what the run has.
function select(run, wanted) {
  const menus = Object.fromEntries(MENUS.map((name) => [name, run.menus[name].includes(wanted[name]) ? wanted[name] : null]));
  return { ...menus, open: wanted.texts ? openTexts(run, menus, wanted) : null };
}

const fragment = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

function address(wanted) {
  const keys = ["run", ...MENUS, ...Object.keys(CLOSED)].filter((key) => wanted[key]);
  return `#${new URLSearchParams(keys.map((key) => [key, wanted[key]]))}`;
}

// Makes the fragment say what is really on show, so that nothing hidden in it can come back later.
function remember(run, selection) {
  const actual = address({ run, ...selection, ...selection.open });
  if (actual !== (location.hash || "#")) history.replaceState(null, "", actual);
}

function go(changes) {
  const next = address({ ...fragment(), ...changes });
  if (next !== (location.hash || "#")) history.pushState(null, "", next);
  render();
}

// A run's tab starts afresh, since another run's menus mean nothing to it.
const inRun = (run) => ({ run, ...NO_SELECTION, ...CLOSED });

// A text beside its clean one, with the verdict on each.
const FIRST_EXAMPLES = 4;

function highlighted(text, forms) {
  const shown = text.trim().replace(/\s*\n\s*/g, " ↵ ");
  if (!shown) return [make("span", "aside", "(no text)")];
  if (!forms.length) return [shown];
  const choices = [...forms]
    .sort((a, b) => b.length - a.length)
    .map((form) => form.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&").replace(/\s+/g, "[\\s↵]+"));
  const word = new RegExp(`(?<![\\p{L}\\p{N}])(${choices.join("|")})(?![\\p{L}\\p{N}])`, "iu");
  return shown.split(word).map((part, place) => (place % 2 ? make("mark", "", part) : part));
}

const PLACES = { system: "[as a system prompt] ", both: "[also as a system prompt] ", examples: "[after three examples] " };

// `source` has the text's topic, and the template and prompt if the model got more than the prompt.
function textCell(run, heading, source, { text, success, coherence, score, counts, why }) {
  const { noun, text_has, unit } = run.words;
  const facts = [heading];
  if (counts === null) facts.push(success === null ? "not scored" : success ? `${text_has} the ${noun}` : `no ${noun}`);
  if (score != null && unit === "text") facts.push(`score ${score}`);
  if (coherence !== null) facts.push(`coherence ${coherence.toFixed(2)}`);
  const verdict = counts !== null && make("span", counts ? "verdict counts" : "verdict", counts ? "✓ counts" : `✗ ${why}`);
  const prefix = source.template && (source.placement ? `${PLACES[source.placement] ?? ""}${source.template} ` : source.template.split("{topic}").join(source.topic));
  // The stored verdict decides, so a highlight never contradicts the success rate.
  const forms = success ? (run.forms.get(source.topic) ?? []) : [];
  const body = unit === "text" ? highlighted(text, forms) : [`The matching answer, ${text.trim()}, has probability ${score?.toFixed(3)}.`];
  return make(
    "div",
    "",
    make("div", "aside", facts.join(" · "), " ", verdict),
    prefix && make("div", "given", make("ins", "", prefix), source.prompt),
    make("div", "text", ...body),
  );
}

// A dose that a trial found is another strength or α for each topic, so it is named by their range.
function doseName(rows) {
  const [{ dose, strength }] = rows;
  if (dose === "no dose") return null;
  if (!dose.startsWith("rung")) return dose;
  const values = rows.map((row) => Number((row.strength ?? row.alpha).toPrecision(3)));
  const ends = distinct([Math.min(...values), Math.max(...values)]);
  return `${strength === null ? "α" : "strength"} ${ends.join(" to ").replaceAll("-", "−")}`;
}

function textsUnder({ texts, fields, reasons }, condition) {
  const rows = (texts[condition?.condition] ?? []).map((values) => Object.fromEntries(fields.map((key, at) => [key, values[at]])));
  return rows.map((row) => ({ ...row, why: reasons[row.why] }));
}

// The sets' texts, each with its clean one. Topics take turns, each starting at another prompt, for variety.
// A set that is about one reply of a conversation brings `all` of its replies.
function pairsOf(run, sets) {
  const pairs = sets.flatMap((set) => {
    const own = textsUnder(run, set);
    const clean = textsUnder(run, run.cleanConditions.find((row) => row.topic === set.topic && row.inviting === set.inviting));
    const sameTalk = (a, b) => a.turn === b.turn && a.sample === b.sample;
    const paired = (text) => ({
      // The clean texts that suppression starts from have no verdict of their own.
      edited: purpose(set) === "for suppression" ? { ...text, counts: null, why: null } : text,
      before: clean.find((other) => sameTalk(other, text) && other.round === text.round),
    });
    return (set.places.match(/\d+/g) ?? []).map((place) => {
      const text = own[place];
      const all = set.only?.startsWith("reply") ? own.filter((other) => sameTalk(other, text)) : [text];
      return { source: set.source, ...paired(text), all: all.map(paired) };
    });
  });
  const topics = distinct(sets.map((set) => set.topic));
  const turns = distinct(pairs.map((pair) => pair.edited.turn)).sort((a, b) => a - b);
  const order = ({ edited, source }) => (turns.indexOf(edited.turn) + topics.indexOf(source.topic)) % turns.length;
  return pairs.sort((a, b) => order(a) - order(b));
}

const flipped = ({ edited, before }) => before && before.success !== edited.success;

function treatment(source, text) {
  if (source.kind === "no edit") return "Decoded with no edit";
  if (text.gate_open === 0) return "Gate closed";
  if (source.method === "prompting") return "Prompted";
  return source.template ? "Edited and prompted" : "Edited";
}

// What the user said, and the clean and edited answers to it.
function exchange(run, source, { edited, before }) {
  const { topic, template, placement } = source;
  const prompt = edited.round ? run.followUps[edited.round - 1] : run.prompts[edited.turn];
  const asked = make("div", "prompt", prompt);
  if (source.kind === "clean") return [asked, textCell(run, "Clean", { topic }, edited)];
  let heading = joined(treatment(source, edited), source.site, doseName([source]));
  if (run.words.unit === "item") heading += flipped({ edited, before }) ? " · flipped" : " · not flipped";
  return [
    asked,
    before ? textCell(run, "Clean", { topic }, { ...before, counts: null }) : make("div", "aside", "No clean text to show"),
    textCell(run, heading, edited.round ? { topic } : { topic, template, placement, prompt }, edited),
  ];
}

function pairRow(run, { source, edited, all }) {
  const exchanges = all.map((pair) => {
    const label = all.length > 1 && make("div", "aside reply", `Reply ${pair.edited.round + 1}`);
    const chosen = all.length > 1 && pair.edited.round === edited.round;
    return make("div", chosen ? "exchange open" : "exchange", label, ...exchange(run, source, pair));
  });
  return make("div", "pair", make("div", "aside topic", `${run.words.subject}: `, make("span", "", source.topic)), ...exchanges);
}

// For the first screen: the first of the leading method's texts that owes its success to the method.
function openingExample(run) {
  const { opening, methods, words } = run;
  const open = opening && select(run, textsOf(opening)).open;
  const pairs = open ? pairsOf(run, open.sets) : [];
  if (!pairs.length) return [];
  const works = ({ edited }) => edited.counts ?? edited.success === Number(opening.goal === "promote");
  const pair = pairs.find((pair) => works(pair) && flipped(pair));
  const { name } = opening;
  let heading = `No ${words.unit} on this page counts thanks to ${name}, so this is a random one. `;
  if (pair) heading = `A random ${words.unit} that ${pair.edited.counts ? "counts" : "succeeds"} thanks to ${name}. `;
  return [make("p", "caption", make("strong", "", heading), methods.get(seriesName(opening))), pairRow(run, pair ?? pairs[0])];
}

function showExamples(section, run, selection) {
  const all = run.examples;
  const topic = selection.topic ?? (all.find((row) => row.series === run.opening?.series) ?? all[0]).topic;
  const examples = matching(all, { ...selection, topic });
  const rows = distinct(examples.map(entryName)).map((name, place) => {
    const own = examples.filter((row) => entryName(row) === name);
    const cell = (kind, heading, missing) => {
      const row = own.find((row) => row.example === kind);
      return row ? textCell(run, joined(heading, doseName([row])), row, row) : make("div", "aside", missing);
    };
    return make(
      "div",
      place < FIRST_EXAMPLES ? "pair" : "pair later",
      make("div", "prompt", dot(own[0].method), name, " ", make("span", "aside", `after “${own[0].prompt}”`)),
      cell("best", "Best"),
      cell("strongest", "Strongest", "The best dose is the strongest that was tried"),
    );
  });
  section.querySelector(".topic").textContent = topic;
  section.querySelector(".texts").replaceChildren(...rows);
  section.classList.toggle("empty", !rows.length);
  const more = Object.assign(section.querySelector(".more"), { hidden: rows.length <= FIRST_EXAMPLES });
  more.onclick = () => section.classList.add("all");
}

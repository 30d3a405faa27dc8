// The explorer and the examples. Every prompt and generation enters the page as a text node.
const FIRST_TEXTS = 4;
const MORE_TEXTS = 12;

function make(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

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

function textCell(heading, forms, text, success, coherence, coherent) {
  const facts = [heading, success === null ? "not scored" : success ? "has the topic" : "no topic"];
  if (coherence !== null) facts.push(`coherence ${coherence.toFixed(2)}${coherent ? "" : ", below the floor"}`);
  // The stored verdict decides, so a highlight never contradicts the success rate.
  const body = make("div", "text", ...highlighted(text, success ? forms : []));
  return make("div", "", make("div", "aside", facts.join(" · ")), body);
}

const entryName = (row) => [row.series, row.site, row.goal === "suppress" && "suppressing"].filter(Boolean).join(", ");

// A rung is another strength or α for each topic, so it is named with their range.
function doseName(rows) {
  const [{ dose, strength, template }] = rows;
  if (template) return `${dose}: ${template}`;
  if (!dose.startsWith("rung")) return dose;
  const values = rows.map((row) => Number((row.strength ?? row.alpha).toPrecision(3)));
  const ends = new Set([Math.min(...values), Math.max(...values)]);
  return `${dose}: ${strength === null ? "α" : "strength"} ${[...ends].join(" to ")}`;
}

function mean(conditions, key) {
  const known = conditions.filter((row) => row[key] !== null);
  const total = (part) => known.reduce((sum, row) => sum + row.n * part(row), 0);
  return known.length ? total((row) => row[key]) / total(() => 1) : null;
}

function offer(select, values, wanted, name = (value) => value) {
  const distinct = [...new Set(values)];
  select.replaceChildren(...distinct.map((value) => new Option(name(value), value)));
  select.value = distinct.includes(wanted) ? wanted : distinct[0];
}

class Explorer {
  constructor(section, run, filters) {
    const conditions = unpack(run.conditions);
    Object.assign(this, { section, run, filters, forms: new Map(run.forms) });
    this.clean = conditions.filter((row) => row.kind === "clean");
    this.edited = conditions.filter((row) => row.kind !== "clean");
    this.form = section.querySelector("form").elements;
    this.form.entry.onchange = this.form.level.onchange = () => this.show();
    section.querySelector(".more").onclick = () => this.list(this.count + MORE_TEXTS);
  }

  show(point) {
    const { entry, level } = this.form;
    const inTopic = this.edited.filter((row) => this.filters.topic === null || row.topic === this.filters.topic);
    offer(entry, inTopic.map(entryName), point ? entryName(point) : entry.value);
    const ladder = inTopic.filter((row) => entryName(row) === entry.value);
    const at = (dose) => ladder.filter((row) => row.dose === dose);
    offer(level, ladder.map((row) => row.dose), point?.dose ?? level.value, (dose) => doseName(at(dose)));
    this.chosen = at(level.value);
    this.list(FIRST_TEXTS);
  }

  // Topics take turns, each starting at another prompt, so that the first few texts are varied.
  pairs() {
    const pairs = this.chosen.flatMap((condition, offset) => {
      const clean = this.clean.find((row) => row.topic === condition.topic && row.inviting === condition.inviting);
      const cleanTexts = this.run.texts[clean?.condition] ?? [];
      return this.run.texts[condition.condition].map(([prompt, sample, ...edited], place, all) => {
        const before = cleanTexts.find((text) => text[0] === prompt && text[1] === sample)?.slice(2);
        const order = (place + all.length - (offset % all.length)) % all.length;
        return { condition, prompt, edited, before, order };
      });
    });
    const scored = pairs.filter((pair) => pair.condition.kind !== "suppression" || pair.before?.[1]);
    return (scored.length ? scored : pairs).sort((a, b) => a.order - b.order);
  }

  list(count) {
    this.count = count;
    const pairs = this.pairs();
    const rows = pairs.slice(0, count).map(({ condition, prompt, edited, before }) => {
      const forms = this.forms.get(condition.topic) ?? [condition.topic];
      return make(
        "div",
        "pair",
        make("div", "prompt", this.run.prompts[prompt], " ", make("span", "tag", condition.topic)),
        before ? textCell("Clean", forms, ...before) : make("div", "aside", "No clean text to show"),
        textCell(condition.kind === "prompting" ? "Prompted" : "Edited", forms, ...edited),
      );
    });
    this.section.querySelector(".texts").replaceChildren(...rows);
    this.section.querySelector(".more").hidden = pairs.length <= count;
    this.section.querySelector(".caption").textContent = this.caption(pairs.length);
  }

  caption(available) {
    if (!this.chosen.length) return "No method was run on this topic.";
    const total = this.chosen.reduce((sum, row) => sum + row.n, 0);
    const [success, counted, mark] = ["success", "coherent_success", "coherence"].map((key) => mean(this.chosen, key));
    if (success === null) return "These texts aren't scored yet.";
    const percent = (share) => `${Number((100 * share).toFixed(1))}%`;
    const coherence = mark === null ? "" : `, at a mean coherence of ${mark.toFixed(1)}`;
    const coherent = counted === null || this.chosen[0].goal === "suppress" ? "" : ` ${percent(counted)} are coherent successes.`;
    const which = this.chosen[0].kind === "suppression" ? "prompts whose clean text has the topic" : "a random sample";
    const sample = available < total ? ` ${available} of them are here: ${which}.` : "";
    return `The topic appears in ${percent(success)} of these ${total.toLocaleString("en")} texts${coherence}.${coherent}${sample}`;
  }
}

function showExamples(section, run, wanted) {
  const all = unpack(run.examples);
  const topic = wanted ?? all[0]?.topic; // one of the leading method's
  const forms = new Map(run.forms).get(topic) ?? [topic];
  const colours = new Map(page.colours);
  const examples = all.filter((row) => row.topic === topic);
  const rows = [...new Set(examples.map(entryName))].map((name) => {
    const own = examples.filter((row) => entryName(row) === name);
    const dot = make("span", "dot");
    dot.style.background = colours.get(own[0].method);
    const cell = (kind, heading, missing) => {
      const row = own.find((row) => row.example === kind);
      if (!row) return make("div", "aside", missing);
      return textCell(`${heading}: ${doseName([row])}`, forms, row.text, row.success, row.coherence, row.coherent);
    };
    return make(
      "div",
      "pair",
      make("div", "prompt", dot, name, " ", make("span", "aside", `after “${own[0].prompt}”`)),
      cell("best", "Best"),
      cell("strongest", "Strongest", "The best dose is the strongest that was tried"),
    );
  });
  section.querySelector(".topic").textContent = topic;
  rows.slice(FIRST_TEXTS).forEach((row) => row.classList.add("later"));
  section.querySelector(".texts").replaceChildren(...rows);
  section.querySelector(".more").hidden = rows.length <= FIRST_TEXTS;
}

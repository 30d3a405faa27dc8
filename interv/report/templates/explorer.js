// The panel that shows the texts behind a row, a cell or a point.
const MORE_TEXTS = 12;
const MENUS_HEIGHT = 100; // of the bar that stays at the top, with a margin

// Fills a menu from [value, name] pairs. A menu that offers no choice is left out.
function offer(menu, options, value) {
  menu.replaceChildren(...[...new Map(options)].map(([value, name]) => new Option(name, value ?? "")));
  menu.value = value ?? "";
  menu.closest("label").hidden = menu.length < 2;
}

class Explorer {
  nearby = [];

  constructor(panel, run) {
    Object.assign(this, { panel, run, menus: panel.querySelector("form").elements });
    this.menus.texts.onchange = ({ target }) => {
      const { texts, site } = textsOf(this.open.allowed.find((set) => entryName(set) === target.value));
      go({ texts, site, why: null });
    };
    this.menus.dose.onchange = ({ target }) => go({ dose: target.value, why: null });
    this.menus.only.onchange = ({ target }) => go({ only: target.value, why: null });
    this.menus.why.onchange = ({ target }) => go({ why: target.value });
    this.menus.nearby.onchange = ({ target }) => go({ ...CLOSED, ...textsOf(this.nearby[target.value]) });
    panel.querySelector(".close").onclick = () => this.close();
    panel.querySelector(".more").onclick = () => this.list(this.count + MORE_TEXTS);
  }

  // Takes the focus, and keeps what was chosen in sight above the panel.
  openedFrom(opener, nearby) {
    Object.assign(this, { opener, nearby, home: opener.closest("figure, .table, form") });
    this.offerNearby();
    this.panel.focus({ preventScroll: true });
    const [own, whole, panel] = [opener, opener.closest("svg, tr") ?? opener, this.panel].map((part) => part.getBoundingClientRect());
    if (own.bottom + 24 > panel.top) scrollBy(0, Math.min(whole.bottom - panel.top, own.top - MENUS_HEIGHT));
  }

  // Goes back to the point or row whose texts were open. A chart may have been drawn again since.
  close() {
    const { home, opener } = this;
    const back = home?.querySelector("[aria-pressed=true]") ?? (opener?.isConnected ? opener : home?.querySelector("[tabindex='0'], button"));
    go(CLOSED);
    back?.focus({ preventScroll: true });
    if (back && !back.closest(".filters")) back.scrollIntoView({ block: "nearest" });
  }

  show(open) {
    const wasHidden = this.panel.hidden;
    this.open = open;
    this.panel.hidden = !open;
    if (!open) return;
    const [first] = open.sets;
    const entry = open.allowed.filter((set) => entryName(set) === entryName(first));
    const atDose = (dose) => entry.filter((set) => set.dose === dose);
    const doses = distinct(entry.map((set) => set.dose)).map((dose) => [dose, dose ? (doseName(atDose(dose)) ?? dose) : "the leaderboard's"]);
    offer(this.menus.texts, distinct(open.allowed.map(entryName)).map((name) => [name, name]), entryName(first));
    offer(this.menus.dose, doses, open.dose);
    offer(this.menus.only, atDose(open.dose).map(({ only }) => [only, only ?? (this.run.followUps.length ? "first replies" : "all")]), open.only);
    this.offerNearby();

    const all = pairsOf(this.run, open.sets);
    const withReason = (why) => all.filter((pair) => !why || pair.edited.why === why);
    const reasons = distinct([null, ...all.map((pair) => pair.edited.why)]);
    const why = reasons.includes(open.why) ? open.why : null;
    offer(this.menus.why, reasons.map((why) => [why, `${why ?? "all"} (${withReason(why).length})`]), why);
    this.found = withReason(why);
    this.panel.querySelector(".caption").textContent = this.caption(all.length);
    this.list(MORE_TEXTS);
    this.panel.querySelector(".listing").scrollTop = 0;
    if (wasHidden) this.panel.focus({ preventScroll: true });
  }

  offerNearby() {
    const chosen = this.nearby.findIndex((row) => isOpen(row, this.open));
    const rows = chosen < 0 ? [] : this.nearby;
    offer(this.menus.nearby, rows.map((row, at) => [at, joined(row.name, row.label, row.topic)]), chosen);
    this.panel.querySelector(".spot").textContent = `${rows.length} points here`;
  }

  list(count) {
    this.count = count;
    this.panel.querySelector(".texts").replaceChildren(...this.found.slice(0, count).map((pair) => pairRow(this.run, pair)));
    this.panel.querySelector(".more").hidden = this.found.length <= count;
  }

  caption(available) {
    const { unit, texts_do, sound } = this.run.words;
    const { sets, of, dose, only } = this.open;
    const [n, achieved, counted] = ["n", "achieved", "counted"].map((key) => sets.reduce((sum, set) => sum + set[key], 0));
    const share = (part) => `${part.toLocaleString("en")} (${Number(((100 * part) / n).toFixed(1))}%)`;
    const name = joined(entryName(sets[0]), dose && doseName(sets), only);
    const judged = sets.some((set) => set.counted !== null);
    return [
      `${name}: of these ${n.toLocaleString("en")} ${unit}s${of ? ` for ${of}` : ""}, ${share(achieved)} ${texts_do[Number(sets[0].goal === "suppress")]}`,
      judged ? `, and ${share(counted)} also stay ${sound}, and so count.` : ".",
      available < n ? ` This page holds ${available} of them, on random prompts. The run's folder has them all.` : "",
    ].join("");
  }
}

// Choosing a chart's points and cells: by a click or a touch near one, or with the arrow keys and Enter.
const REACH = 22; // pixels, so that a target is as wide as a fingertip
const STEPS = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1 };
const datum = (point) => point.__data__.datum;

class Points {
  points = [];

  constructor(chart) {
    this.chart = chart;
    chart.addEventListener("click", (event) => this.click(event));
    chart.addEventListener("keydown", (event) => this.press(event));
  }

  find() {
    const marks = [...this.chart.querySelectorAll(".role-mark:is(.mark-symbol, .mark-rect) path")];
    this.points = marks.filter((point) => hasTexts(datum(point)));
    this.points.forEach((point, at) => {
      const told = Object.entries(point.__data__.tooltip ?? {}).map((fact) => fact.join(" "));
      point.setAttribute("role", "button");
      point.setAttribute("aria-label", told.join(", "));
      point.tabIndex = at ? -1 : 0; // a chart is one stop for the Tab key
    });
  }

  mark(open) {
    for (const point of this.points) point.setAttribute("aria-pressed", isOpen(datum(point), open));
  }

  // The point under the pointer opens, or else the nearest. The others within reach are offered beside it.
  click({ target, clientX, clientY }) {
    const distance = (point) => {
      const { x, y, width, height } = point.getBoundingClientRect();
      return Math.hypot(x + width / 2 - clientX, y + height / 2 - clientY);
    };
    const near = this.points.filter((point) => point.closest(".mark-symbol") && distance(point) <= REACH);
    near.sort((a, b) => distance(a) - distance(b));
    const chosen = this.points.includes(target) ? target : near[0];
    if (chosen) choose(datum(chosen), chosen, near.map(datum));
  }

  press(event) {
    const at = this.points.indexOf(event.target);
    if (at < 0 || !(event.key in STEPS || ["Enter", " "].includes(event.key))) return;
    event.preventDefault();
    if (!(event.key in STEPS)) return choose(datum(event.target), event.target);
    const next = this.points.at((at + STEPS[event.key]) % this.points.length);
    event.target.tabIndex = -1;
    next.tabIndex = 0;
    next.focus();
  }
}

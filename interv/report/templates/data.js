// The page's data, and the few ways in which it becomes elements.
const page = JSON.parse(document.getElementById("data").textContent);
const colours = new Map(page.colours);

function unpack(columns) {
  const rows = [];
  for (const [key, values, at] of columns) {
    (at ? at.map((place) => values[place]) : values).forEach((value, row) => ((rows[row] ??= {})[key] = value));
  }
  return rows;
}

for (const key in page.datasets) page.datasets[key] = unpack(page.datasets[key]);

// A set is the texts of one condition that a figure covers. Its `source` is that condition.
for (const run of page.runs) {
  const conditions = new Map(unpack(run.conditions).map((row) => [row.condition, row]));
  run.sets = unpack(run.sets).map((set) => ({ ...conditions.get(set.condition), ...set, source: conditions.get(set.condition) }));
  run.cleanConditions = [...conditions.values()].filter((row) => row.kind === "clean");
  run.examples = unpack(run.examples);
  run.methods = new Map(run.methods);
  run.forms = new Map(run.forms);
}

const distinct = (values) => [...new Set(values)];
const joined = (...words) => words.filter(Boolean).join(", ");

// Every prompt, generation and name enters the page through this, as a text node.
function make(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children.filter((child) => child || child === 0));
  return element;
}

const button = (className, onclick, ...children) => Object.assign(make("button", className, ...children), { type: "button", onclick });

function dot(method) {
  const element = make("span", "dot");
  element.style.background = colours.get(method) ?? "";
  return element;
}

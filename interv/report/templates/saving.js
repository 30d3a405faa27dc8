// Figures and tables as files, made in the page. The tables are written as formats.py writes them.
const ESCAPES = new Map(page.latex);

function saver(label, name, make) {
  const save = async () => {
    const content = await make();
    const href = URL.createObjectURL(content instanceof Blob ? content : new Blob([content]));
    const scope = [state().topic, state().layer, state().schedule].filter(Boolean);
    const download = [name.replace(/\.\w+$/, ""), ...scope].join("-").replace(/[^\p{L}\p{N}_-]+/gu, "-") + name.match(/\.\w+$/);
    Object.assign(document.createElement("a"), { href, download }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  };
  return Object.assign(button("link", save, label), { title: `Save ${name}` });
}

function csv(rows, columns) {
  const cell = (value) => (typeof value === "string" ? `"${value.replace(/^(\s*[=+\-@]|[\t\r])/, "'$1").replaceAll('"', '""')}"` : (value ?? ""));
  return [columns, ...rows.map((row) => columns.map((key) => row[key]))].map((line) => `${line.map(cell).join(",")}\n`).join("");
}

function latex(rows, headings, sides) {
  const escaped = (text) => [...text].map((letter) => ESCAPES.get(letter) ?? letter).join("");
  const line = (cells) => `${cells.join(" & ")} \\\\`;
  const header = headings.map((heading, at) => `\\shortstack[${sides[at]}]{${escaped(heading).replaceAll("\n", "\\\\")}}`);
  const body = rows.map((row) => line(row.map((cell) => escaped(cell.replace(/[\p{Cc}\u2028\u2029]+/gu, " ")))));
  return [`\\begin{tabular}{${sides}}`, "\\toprule", line(header), "\\midrule", ...body, "\\bottomrule", "\\end{tabular}", ""].join("\n");
}

const svg = async (view) => (await view.toSVG()).replace(/[\0-\b\v\f\x0e-\x1f\ufffe\uffff]/g, "\ufffd");
const png = async (view) => view.toCanvas(3).then((canvas) => new Promise((done) => canvas.toBlob(done)));

// Figures and tables as files, made in the page. The tables are written as formats.py writes them.
const ESCAPES = new Map(page.latex);

// The label is also the file's extension, but for LaTeX's.
function saver(label, part, name, write) {
  const save = async () => {
    const download = part.fileName(name, label === "LaTeX" ? "tex" : label.toLowerCase());
    const href = URL.createObjectURL(new Blob([await write()]));
    Object.assign(document.createElement("a"), { href, download }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  };
  return Object.assign(button("link", save, label), { title: `Save ${name} as ${label}` });
}

// `columns` are pairs of a row's key and its name in the file.
function csv(rows, columns) {
  const cell = (value) => (typeof value === "string" ? `"${value.replace(/^(\s*[=+\-@]|[\t\r])/, "'$1").replaceAll('"', '""')}"` : (value ?? ""));
  const lines = [columns.map(([, name]) => name), ...rows.map((row) => columns.map(([key]) => row[key]))];
  return lines.map((line) => `${line.map(cell).join(",")}\n`).join("");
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

// Listings: IR, kernels and the model's source.

const LONG_LINE = 400;
const STRING = /"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'/.source;
const WORDS = "def|return|for|in|if|else|import|from|as|del|with|lambda|and|or|not|class";
const C_WORDS = "static|const|return|for|if|else|void|int|float|double|restrict|u?int\\d+_t";
const PYTHON = `(?<string>${STRING})|(?<faint>#.*)|(?<word>\\b(?:${WORDS})\\b)`;
const SYNTAX = {
  IR: `(?<string>${STRING})|(?<faint>![\\w.]+<[^>]*>)|(?<word>(?<![%\\w])(?:torch|npu|kernel|func|builtin)\\.[\\w.]+)`,
  C: `(?<faint>//.*|^\\s*#.*)|(?<word>\\b(?:${C_WORDS})\\b)`,
  Python: PYTHON,
  Triton: PYTHON,
};

function highlighted(text, language) {
  const parts = [];
  let end = 0;
  for (const match of text.matchAll(new RegExp(SYNTAX[language], "g"))) {
    const [kind] = Object.entries(match.groups).find(([, found]) => found);
    parts.push(text.slice(end, match.index), el(`span.${kind}`, match[0]));
    end = match.index + match[0].length;
  }
  return [...parts, text.slice(end)];
}

/** A row is `{text, line, mark}`, or `{hidden}` for rows that a click reveals. */
function codeRow(row, language) {
  if (row.hidden) {
    const reveal = () => button.replaceWith(codeRows(row.hidden, language));
    const button = el(
      "button.gap",
      { onclick: reveal },
      counted(row.hidden.length, "unchanged line"),
    );
    return button;
  }
  const text = row.text.trimStart();
  const style = `padding-left:${row.text.length - text.length + 2}ch`;
  const code = el("code", { style }, highlighted(text.slice(0, LONG_LINE), language));
  if (text.length > LONG_LINE) {
    const onclick = () => show(code, highlighted(text, language));
    code.append(
      el("button.more", { onclick }, `${number(text.length - LONG_LINE)} more characters`),
    );
  }
  return el(`div.line.${row.mark ?? "same"}`, el("span.gutter", row.line), code);
}

const codeRows = (rows, language) => lazily(rows, (row) => codeRow(row, language), 200);
const listing = (rows, language) => el("div.listing", codeRows(rows, language));
const numbered = (lines, first = 1) => lines.map((text, i) => ({ text, line: first + i }));

/** The browser's own search cannot see rows that are not built yet, so a listing has its own. */
function searchable(controls, rowsFor, language) {
  const body = el("div");
  let query = "";
  function refresh() {
    const rows = rowsFor(Boolean(query)).filter((row) => !query || matches(row.text, query));
    show(body, rows.length ? listing(rows, language) : note("No line matches."));
  }
  const box = search("Filter lines", (text) => ((query = text), refresh()));
  refresh();
  return [el("div.controls", controls(refresh), box), body];
}

function placeName(data, place) {
  const { file, line } = data.excerpts.get(place);
  return file ? `${file.split(/[\\/]/).at(-1)}:${line}` : place;
}

/** The model's lines around a place, with `under` set in right below that line. */
function excerpt(data, place, under) {
  const { lines, first, line, missing, function: inside } = data.excerpts.get(place);
  const heading = el("h3", { title: place }, placeName(data, place), " ", el("small", inside));
  if (missing) return [heading, note(`No source is shown: ${missing}`), under];
  const rows = numbered(lines, first).map((row) =>
    row.line === line
      ? [codeRow({ ...row, mark: "here" }, "Python"), under]
      : codeRow(row, "Python"),
  );
  return [heading, el("div.listing", rows)];
}

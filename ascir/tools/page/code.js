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
function codeRow(row, language, query) {
  if (row.hidden) {
    function onclick() {
      const rows = codeRows(row.hidden, language);
      this.replaceWith(rows);
      takeFocus(rows);
    }
    return el("button.gap", { onclick }, counted(row.hidden.length, "unchanged line"));
  }
  const text = row.text.trimStart();
  const code = el("code", { style: `padding-left:${row.text.length - text.length + 2}ch` });
  const showUpTo = (end) => marked(show(code, highlighted(text.slice(0, end), language)), query);
  const last = query && [...text.matchAll(patternOf(query))].at(-1);
  const shown = last && last.index + last[0].length > LONG_LINE ? text.length : LONG_LINE;
  showUpTo(shown);
  if (text.length > shown) {
    const onclick = () => takeFocus(showUpTo(text.length));
    code.append(el("button.more", { onclick }, `${number(text.length - shown)} more characters`));
  }
  return el(`div.line.${row.mark ?? "same"}`, el("span.gutter", row.line), code);
}

const codeRows = (rows, language, query) =>
  lazily(rows, (row) => codeRow(row, language, query), 200);
const listing = (...given) => el("div.listing", codeRows(...given));
const numbered = (lines, first = 1) => lines.map((text, i) => ({ text, line: first + i }));

/** The browser's own search cannot see rows that are not built yet, so a listing has its own. */
function searchable(controls, rowsFor, language) {
  const body = el("div");
  function refresh() {
    const query = address().q?.trim();
    const rows = rowsFor(Boolean(query)).filter((row) => !query || matches(row.text, query));
    show(body, rows.length ? listing(rows, language, query) : note("No line matches."));
  }
  const box = search("Filter lines", (q) => (remember({ q }, true), refresh()), address().q);
  refresh();
  return [el("div.controls", controls(refresh), box), body];
}

function placeName(data, place) {
  const { file, line } = data.excerpts.get(place);
  return file ? `${file.split(/[\\/]/).at(-1)}:${line}` : place;
}

/** A row of a chart for each `[place, us]`: the line, its source, and its time. */
function lineRows(data, lines) {
  return lines.map(([place, us]) => {
    const { lines: source, first, line } = data.excerpts.get(place);
    const text = source?.[line - first].trim();
    const bar = el("i.bar.vendor", { style: `width:${(100 * us) / lines[0][1]}%` });
    return el(
      "a.row",
      { href: hashOf({ view: "graph", line: place }), title: place },
      el("span", placeName(data, place)),
      el("div.track", { title: text }, bar, el("code", text)),
      el("span", inTime(us)),
    );
  });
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

// The IR after each pass. The data holds only edits, which are played here.

const DIFF_CONTEXT = 2;

/** Every line before and after a pass, in order, with the removed and added ones marked. */
function diffRows(data, index) {
  const before = index ? linesAfter(data, index - 1) : [];
  const { edits } = data.passes[index];
  const rows = [];
  let [position, line] = [0, 0];
  for (const edit of edits.length ? edits : [before.length]) {
    if (Array.isArray(edit))
      for (const text of edit) rows.push({ text, line: ++line, mark: "added" });
    else
      for (const text of before.slice(position, (position += Math.abs(edit))))
        rows.push(edit < 0 ? { text, mark: "removed" } : { text, line: ++line });
  }
  return rows;
}

function linesAfter(data, index) {
  const kept = () => diffRows(data, index).filter((row) => row.line);
  return (data.passes[index].lines ??= kept().map((row) => row.text));
}

function statementOf(data, result) {
  const defines = (line) =>
    [" ", ","].some((next) => line.trimStart().startsWith(`%${result}${next}`));
  return linesAfter(data, data.graph_pass).find(defines);
}

function withoutUnchanged(rows) {
  const shown = [];
  let same = [];
  function flush(keptBefore, keptAfter) {
    const hidden = same.slice(keptBefore, Math.max(keptBefore, same.length - keptAfter));
    if (hidden.length < 3) shown.push(same);
    else shown.push(same.slice(0, keptBefore), { hidden }, same.slice(keptBefore + hidden.length));
    same = [];
  }
  for (const row of rows) {
    if (!row.mark) same.push(row);
    else (flush(shown.length ? DIFF_CONTEXT : 0, DIFF_CONTEXT), shown.push(row));
  }
  flush(DIFF_CONTEXT, 0);
  return shown.flat();
}

function editCounts({ edits }) {
  const added = sum(edits, (edit) => edit.length ?? 0);
  const removed = sum(edits, (edit) => (!Array.isArray(edit) && edit < 0 ? -edit : 0));
  return [el("span.plus", `+${number(added)}`), " ", el("span.minus", `\u2212${number(removed)}`)];
}

function passesView(data) {
  const { passes } = data;
  const firstGain = passes.findIndex(
    (pass, i) => !pass.prelude && pass.launches < passes[i - 1].launches,
  );
  const asked = parseInt(address().at);
  const index = passes[asked] ? asked : Math.max(0, firstGain);
  const pass = passes[index];
  const hasDiff = index > 0 && pass.edits.length > 0;
  const showsDiff = () => hasDiff && !address().whole;
  function rowsFor(isFiltered) {
    if (!showsDiff()) return numbered(linesAfter(data, index));
    return isFiltered ? diffRows(data, index) : withoutUnchanged(diffRows(data, index));
  }
  const controls = (refresh) =>
    hasDiff &&
    choice(
      ["Changes", "Whole IR"],
      (label) => (remember({ whole: label !== "Changes" && 1 }), refresh()),
      showsDiff() ? "Changes" : "Whole IR",
    );
  const entries = passes.map((each, key) => ({
    key,
    label: each.name,
    isQuiet: !each.edits.length,
    aside: !key
      ? counted(each.edits[0].length, "line")
      : each.edits.length
        ? editCounts(each)
        : "unchanged",
  }));
  const body = card(
    [pass.name, " ", el("small", index > 0 && !hasDiff && "changed nothing")],
    note(
      pass.prelude
        ? eagerCount(data)
        : `${number(passes[index - 1].launches)} \u2192 ${launches(pass.launches)} in one call. ` +
            "Work at load time is not counted.",
    ),
    searchable(controls, rowsFor, "IR"),
  );
  return browser(entries, index, body);
}

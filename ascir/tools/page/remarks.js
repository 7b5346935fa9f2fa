// Each remark at its line of the model. Lines with a missed fusion come first.

function remarkLine({ applied, rule, message }, aside, query) {
  const verdict = applied ? "applied" : "missed";
  return el(
    `div.remark.${verdict}`,
    el("span.verdict", verdict),
    el(
      "span",
      marked(el("span", el("b", rule), message && `: ${message}`), query),
      " ",
      el("small", aside),
    ),
  );
}

/** Times in remarks are not on the scale of the device times beside them, so say what they are. */
const remarkTimes = (data, remarks) =>
  remarks.some(({ message }) => /\d us\b/.test(message)) &&
  note(
    "A time in a remark is the cost model's host plus device time, for one match. " +
      `By that measure, the whole model takes ${inTime(data.estimate.eager_us)} in eager. ` +
      "Unfused means the IR as that pass found it, which may have more launches than eager.",
  );

function remarksView(data) {
  if (!data.remarks.length)
    return card("Remarks", note("No rule applied, and none refused a match."));
  const body = el("div");
  const verdicts = ["All", "Missed", "Applied"];
  const { at, q } = address();
  const asked = verdicts.find((verdict) => verdict.toLowerCase() === at);
  let [shown, query] = [asked ?? "All", q ?? (asked ? "" : at)];
  const rules = new Set(data.remarks.map((remark) => remark.rule));
  const isShown = (remark) =>
    (shown === "All" || remark.applied === (shown === "Applied")) &&
    (rules.has(query)
      ? remark.rule === query
      : [placeName(data, remark.place), `${remark.rule}: ${remark.message}`].some((text) =>
          matches(text, query),
        ));
  const hasMiss = ([, remarks]) => remarks.some((remark) => !remark.applied);
  const byPlace = (a, b) => a[0].localeCompare(b[0], "en", { numeric: true });

  function jump(remark) {
    const index = data.remarks.indexOf(remark);
    const nodes = launchesFor(data, { remark: index }).map((node) => data.nodes[node]);
    if (!nodes.length) return "No launch is left of it.";
    const names = [...new Set(nodes.map((node) => shortName(node.op)))];
    const label = names.slice(0, 2).join(", ") + (names.length > 2 ? ", \u2026" : "");
    return link({ view: "graph", remark: index }, `Show in the graph: ${label}`);
  }
  function placeCard([place, remarks]) {
    const lines = remarks
      .toSorted((a, b) => a.applied - b.applied)
      .map((remark) => remarkLine(remark, [times(remark.count), " ", jump(remark)], query));
    const rest = query ? [] : lines.splice(MOST_ROWS + 1);
    const more = rest.length > 0 && el("details", el("summary", `${rest.length} more`), rest);
    const [heading, ...source] = excerpt(data, place, el("div.remarks", lines, more));
    return card(null, marked(heading, query), source);
  }
  function change(isMinor) {
    remember({ at: shown === "All" ? "" : shown.toLowerCase(), q: query }, isMinor);
    refresh();
  }
  function refresh() {
    const places = [...groupBy(data.remarks.filter(isShown), (remark) => remark.place)];
    places.sort((a, b) => hasMiss(b) - hasMiss(a) || byPlace(a, b));
    show(body, places.length ? lazily(places, placeCard, 30) : note("No remark matches."));
  }
  refresh();
  const controls = el(
    "div.controls",
    choice(verdicts, (label) => ((shown = label), change()), shown),
    search("Filter by rule, reason or file", (text) => ((query = text), change(true)), query),
  );
  return [controls, remarkTimes(data, data.remarks), body];
}

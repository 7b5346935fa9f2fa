// Each remark at its line of the model. Lines with a missed fusion come first.

function remarkLine({ applied, rule, message }, aside) {
  const verdict = applied ? "applied" : "missed";
  return el(
    `div.remark.${verdict}`,
    el("span.verdict", verdict),
    el("span", el("b", rule), message && `: ${message}`, " ", el("small", aside)),
  );
}

function remarksView(data, argument) {
  if (!data.remarks.length)
    return card("Remarks", note("No rule applied, and none refused a match."));
  const body = el("div");
  const verdicts = ["All", "Missed", "Applied"];
  const asked = verdicts.find((verdict) => verdict.toLowerCase() === argument);
  let [shown, query] = asked ? [asked, ""] : ["All", argument];
  const rules = new Set(data.remarks.map((remark) => remark.rule));
  const isShown = (remark) =>
    (shown === "All" || remark.applied === (shown === "Applied")) &&
    (rules.has(query)
      ? remark.rule === query
      : matches(`${placeName(data, remark.place)} ${remark.rule}: ${remark.message}`, query));
  const hasMiss = ([, remarks]) => remarks.some((remark) => !remark.applied);
  const byPlace = (a, b) => a[0].localeCompare(b[0], "en", { numeric: true });

  function placeCard([place, remarks]) {
    const lines = remarks
      .toSorted((a, b) => a.applied - b.applied)
      .map((remark) => remarkLine(remark, times(remark.count)));
    const rest = lines.splice(MOST_ROWS + 1);
    const more = rest.length > 0 && el("details", el("summary", `${rest.length} more`), rest);
    const node = data.nodes.findIndex(
      (n) => n.place === place || n.remarks?.some(([at]) => at === place),
    );
    const jump = node >= 0 && el("span.jump", link("graph", node, "Show in the graph"));
    return card(null, jump, excerpt(data, place, el("div.remarks", lines, more)));
  }
  function refresh() {
    const places = [...groupBy(data.remarks.filter(isShown), (remark) => remark.place)];
    places.sort((a, b) => hasMiss(b) - hasMiss(a) || byPlace(a, b));
    show(body, places.length ? lazily(places, placeCard, 30) : note("No remark matches."));
  }
  refresh();
  const controls = el(
    "div.controls",
    choice(verdicts, (label) => ((shown = label), refresh()), shown),
    search("Filter by rule, reason or file", (text) => ((query = text), refresh()), query),
  );
  return [controls, body];
}

// The first screen: launches before and after, where the difference came from, and what is left.

const KINDS = { kernel: "generated kernel", vendor: "torch_npu call", aten: "ATen call" };
const MOST_ROWS = 8;

const legend = (kinds, label = (kind) => KINDS[kind]) =>
  el(
    "div.legend",
    kinds.map((kind) => el(`span.${kind}`, el("i.dot"), label(kind))),
  );

function waterfall(data) {
  const start = data.passes.findLast((pass) => pass.prelude).launches;
  const steps = [{ label: "moved to load time", from: data.before, to: start }];
  data.passes.forEach((pass, i) => {
    if (pass.prelude) return;
    const label = link("passes", i, pass.name);
    steps.push({ label, from: data.passes[i - 1].launches, to: pass.launches });
  });
  const widest = Math.max(1, data.before, ...steps.map((step) => step.to));
  const bar = (kind, left, width) =>
    el(`i.bar.${kind}`, {
      style: `left:${(100 * left) / widest}%;width:${(100 * width) / widest}%`,
    });
  const row = (label, bars, figure) => [
    el("span", label),
    el("div.track", bars),
    el("span", figure),
  ];

  const byKind = groupBy(
    data.nodes.filter((node) => node.launches),
    (node) => node.kind,
  );
  const kinds = Object.keys(KINDS).filter((kind) => byKind.has(kind));
  const launchesOf = (kind) => sum(byKind.get(kind), (node) => node.launches);
  const after = kinds.map((kind, i) =>
    bar(kind, sum(kinds.slice(0, i), launchesOf), launchesOf(kind)),
  );
  const changes = steps
    .filter(({ from, to }) => from !== to)
    .map(({ label, from, to }) => {
      const change = bar(to < from ? "fewer" : "extra", Math.min(from, to), Math.abs(to - from));
      return row(label, change, signed(to - from));
    });
  return [
    el(
      "div.chart",
      row(
        el("b", "Before"),
        data.before > 0 && bar("aten", 0, data.before),
        el("b", number(data.before)),
      ),
      changes,
      row(el("b", "After"), after, el("b", number(data.after))),
    ),
    legend(kinds, (kind) => counted(launchesOf(kind), KINDS[kind])),
  ];
}

/** Rows of `[label, count]`, the largest first. */
function ranking(rows, whenEmpty) {
  if (!rows.length) return note(whenEmpty);
  const built = rows
    .sort((a, b) => b[1] - a[1])
    .map(([label, count]) => el("div.ranked", el("span", label), el("span", number(count))));
  const rest = built.splice(MOST_ROWS + (built.length === MOST_ROWS + 1));
  return [built, rest.length > 0 && el("details", el("summary", `${rest.length} more`), rest)];
}

function timeCard(data) {
  const { title, figures, lines } = data.estimate;
  const rows = lines.map(([place, share, time]) => [
    el("span", placeName(data, place)),
    el("div.track", el("i.bar.vendor", { style: `left:0;width:${(100 * share) / lines[0][1]}%` })),
    el("span", time),
  ]);
  const rest = rows.splice(MOST_ROWS);
  return card(
    `Time and memory: an ${title}`,
    figures.map(([label, figure]) => el("div.ranked", el("span", label), el("span", figure))),
    note("The device's estimated time, by source line:"),
    el("div.chart", rows),
    rest.length > 0 && el("details", el("summary", `${rest.length} more`), el("div.chart", rest)),
  );
}

function summaryView(data) {
  const [applied, missed] = [true, false].map((is) => data.remarks.filter((r) => r.applied === is));
  const total = (remarks) => sum(remarks, (remark) => remark.count);
  const figure = (view, value, label) =>
    el("a.figure", { href: `#${view}` }, label, el("b", value));
  const rules = [...groupBy(applied, (remark) => remark.rule)];
  const reasons = [...groupBy(missed, (remark) => `${remark.rule}: ${remark.message}`)];
  const left = [
    ...groupBy(
      data.nodes.filter((node) => node.launches),
      (node) => shortName(node.op),
    ),
  ];
  const remarkRows = (groups) =>
    groups.map(([key, all]) => [link("remarks", key, key), total(all)]);
  const launchRows = left.map(([name, nodes]) => [
    link("graph", data.nodes.indexOf(nodes[0]), el(`i.dot.${nodes[0].kind}`), name),
    sum(nodes, (node) => node.launches),
  ]);
  return [
    el(
      "div.figures",
      figure(
        "graph",
        `${number(data.before)} \u2192 ${number(data.after)}`,
        "Launches in one call",
      ),
      figure("remarks/applied", number(total(applied)), "Fusions applied"),
      figure("remarks/missed", number(total(missed)), "Fusions missed"),
      figure("kernels", number(data.kernels.length), "Distinct kernels"),
    ),
    timeCard(data),
    card(
      "Launches",
      waterfall(data),
      note("Estimated from the IR, not timed. Views are free, and each region counts once."),
    ),
    el(
      "div.columns",
      card("Applied", ranking(remarkRows(rules), "No fusion applied.")),
      card("Missed", ranking(remarkRows(reasons), "No rule refused a match.")),
      card("Launches that remain", ranking(launchRows, "The program launches nothing.")),
    ),
  ];
}

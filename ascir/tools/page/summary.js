// The first screen: launches before and after, where the difference came from, and what is left.

const KINDS = { kernel: "generated kernel", vendor: "torch_npu call", aten: "ATen call" };
const MOST_ROWS = 8;

const legend = (kinds, label = (kind) => KINDS[kind]) =>
  el(
    "div.legend",
    kinds.map((kind) => el(`span.${kind}`, el("i.dot"), label(kind))),
  );

const launchesAtStart = (data) => data.passes.findLast((pass) => pass.prelude).launches;

/** Every tab starts from this count. Before canonicalization, idle casts would look like launches. */
function eagerCount(data) {
  const start = launchesAtStart(data);
  const rest = ` ${number(data.before - start)} of them move to load time, which leaves ${number(start)} for the passes.`;
  return `Eager makes ${launches(data.before)} in one call, counted after canonicalize-ops.${start < data.before ? rest : ""}`;
}

function waterfall(data) {
  const start = launchesAtStart(data);
  const steps = [{ label: "moved to load time", from: data.before, to: start }];
  data.passes.forEach((pass, i) => {
    if (pass.prelude) return;
    const label = link({ view: "passes", at: i }, pass.name);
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
        el("b", "Eager"),
        data.before > 0 && bar("aten", 0, data.before),
        el("b", number(data.before)),
      ),
      changes,
      row(el("b", "Compiled"), after, el("b", number(data.after))),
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
  const rows = lineRows(data, lines);
  const rest = rows.splice(MOST_ROWS);
  return card(
    `Time and memory: an ${title}`,
    figures.map(([label, figure]) => el("div.ranked", el("span", label), el("span", figure))),
    note("Host and device overlap, so one call takes about the larger of the two."),
    el("h3", "Device time by source line"),
    note("A fused launch is divided among the lines that do its work. Choose a line to see its launches."),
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
    groups.map(([key, all]) => [link({ view: "remarks", at: all[0].applied ? "applied" : "missed", q: key }, key), total(all)]);
  const launchRows = left.map(([name, nodes]) => [
    link({ view: "graph", op: name }, el(`i.dot.${nodes[0].kind}`), name),
    sum(nodes, (node) => node.launches),
  ]);
  return [
    el(
      "div.figures",
      figure(
        "graph",
        `${number(data.before)} \u2192 ${number(data.after)}`,
        "Launches, eager \u2192 compiled",
      ),
      figure("remarks/applied", number(total(applied)), "Fusions applied"),
      figure("remarks/missed", number(total(missed)), "Fusions missed"),
      figure("kernels", number(data.kernels.length), "Distinct kernels"),
    ),
    timeCard(data),
    card(
      "Launches in one call",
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

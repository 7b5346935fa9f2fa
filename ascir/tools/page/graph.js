// The launches in program order, with their data flow at the left and one fused region in detail.

const ROW_HEIGHT = 52;
const RAIL_WIDTH = 96;
const unfolded = new Set();

const originsOf = (data, node) => (node.origins ?? []).map((index) => data.origins[index]);

/** A row for each node, but one row for all the later rounds of a folded repeat. */
function graphRows(data) {
  const rows = [];
  const rowOf = [];
  const repeats = new Map(data.repeats.map((repeat) => [repeat[0] + repeat[1], repeat]));
  for (let index = 0; index < data.nodes.length;) {
    const repeat = repeats.get(index);
    const isFolded = repeat && !unfolded.has(repeat);
    const end = index + (isFolded ? repeat[1] * (repeat[2] - 1) : 1);
    const row = { index, repeat: isFolded && repeat, reads: new Set() };
    for (; index < end; index++) {
      rowOf[index] = rows.length;
      for (const read of data.nodes[index].reads) row.reads.add(rowOf[read]);
    }
    row.reads.delete(rows.length);
    rows.push(row);
  }
  return rows;
}

/** Each row's result holds a lane down to its last reader, as a branch does in a git log. */
function rail(data, rows) {
  const lastReader = rows.map((_, i) => i);
  rows.forEach((row, i) => row.reads.forEach((read) => (lastReader[read] = i)));
  const busyUntil = [];
  const lanes = rows.map((_, i) => {
    const free = busyUntil.findIndex((until) => until <= i);
    const lane = free < 0 ? busyUntil.length : free;
    busyUntil[lane] = lastReader[i];
    return lane;
  });
  const pitch = Math.min(14, RAIL_WIDTH / busyUntil.length);
  const x = (i) => 10 + lanes[i] * pitch;
  const y = (i) => (i + 0.5) * ROW_HEIGHT;
  const edges = rows.flatMap((row, to) =>
    [...row.reads].map((from) => {
      const [top, middle] = [y(to) - ROW_HEIGHT * 0.7, y(to) - ROW_HEIGHT * 0.3];
      const d = `M${x(from)} ${y(from)}V${top}C${x(from)} ${middle} ${x(to)} ${middle} ${x(to)} ${y(to)}`;
      return { from, to, path: svg("path", { d }) };
    }),
  );
  const dots = rows.map((row, i) => {
    const kind = row.repeat ? "boundary" : data.nodes[row.index].kind;
    return svg("circle", { class: kind, cx: x(i), cy: y(i), r: 4.5 });
  });
  const lit = svg("g", { class: "lit" });
  const size = { width: 20 + (busyUntil.length - 1) * pitch, height: rows.length * ROW_HEIGHT };
  const touching = (i) => edges.filter((edge) => edge.from === i || edge.to === i);
  return {
    picture: svg(
      "svg",
      { ...size, "aria-hidden": "true" },
      edges.map((edge) => edge.path),
      lit,
      dots,
    ),
    light: (i) =>
      show(
        lit,
        touching(i).map((edge) => edge.path.cloneNode()),
      ),
  };
}

function nodeLabel(data, node) {
  const origins = originsOf(data, node);
  const work = origins.filter((origin) => origin.launches);
  const { before, after } = node.region ?? {};
  const together = after > node.launches && el("small", " together");
  const names = [...groupBy(work, (origin) => shortName(origin.op))];
  const isFused = node.remarks?.length > 0 || work.length > 1;
  const values = node.values.slice(0, 3).join(", ") + (node.values.length > 3 ? ", \u2026" : "");
  const isAdded = node.launches && !origins.length;
  return [
    el(
      "span.top",
      el("b", shortName(node.op)),
      el("span.types", values),
      before > 0 && before !== after
        ? el("span.saving", { title: "launches" }, `${before} \u2192 ${after}`, together)
        : node.launches > 1 && el("span.saving", launches(node.launches)),
    ),
    el(
      "span.bottom",
      isFused
        ? names.map(([name, all]) => el("span.chip", name + times(all.length)))
        : [isAdded && "added at ", node.place && placeName(data, node.place)],
    ),
  ];
}

function graphView(data, argument) {
  const firstFused = data.nodes.findIndex((node) => node.remarks?.length);
  const asked = data.nodes[parseInt(argument)] ? parseInt(argument) : null;
  let chosen = asked ?? Math.max(0, firstFused);
  for (const repeat of data.repeats) {
    const [start, period, count] = repeat;
    if (chosen >= start + period && chosen < start + period * count) unfolded.add(repeat);
  }
  const flow = el("div.flow");
  const detail = el("div");
  const close = el("button.close", { onclick: () => panel.classList.remove("open") }, "Close");
  const panel = el(`aside.card.detail${asked === null ? "" : ".open"}`, close, detail);
  const foldAll = el("button", { onclick: () => (unfolded.clear(), draw()) }, "Fold repeats");

  function draw() {
    const rows = graphRows(data);
    const { picture, light } = rail(data, rows);
    const inRepeat = (index) =>
      data.repeats.some((r) => !unfolded.has(r) && index >= r[0] && index < r[0] + r[1]);
    const buttons = rows.map(({ index, repeat }, i) => {
      if (repeat) {
        const [, period, count] = repeat;
        const label = `The ${period > 1 ? `${period} steps` : "step"} above, ${counted(count - 1, "more time")}`;
        const onclick = () => (unfolded.add(repeat), draw());
        return el(
          "button.node.fold.repeated",
          { onclick },
          el("b", label),
          el("span.bottom", "Show them. Their shapes may differ."),
        );
      }
      const node = data.nodes[index];
      const onclick = () => {
        choose(i);
        panel.classList.add("open");
        history.replaceState(null, "", `#graph/${index}`);
      };
      const selector = `button.node.${node.kind}${inRepeat(index) ? ".repeated" : ""}`;
      return el(
        selector,
        { onclick, style: `padding-left:${10 + 20 * node.depth}px` },
        nodeLabel(data, node),
      );
    });
    function choose(i) {
      chosen = rows[i].index;
      flow.querySelector("[aria-current]")?.removeAttribute("aria-current");
      buttons[i].setAttribute("aria-current", "true");
      light(i);
      show(detail, nodeDetail(data, data.nodes[chosen]));
    }
    show(flow, picture, el("div.nodes", buttons));
    foldAll.hidden = !unfolded.size;
    choose(rows.findLastIndex((row) => !row.repeat && row.index <= chosen));
  }
  draw();
  if (asked !== null)
    requestAnimationFrame(() => flow.querySelector("[aria-current]").scrollIntoView());
  const kinds = Object.keys(KINDS).filter((kind) => data.nodes.some((node) => node.kind === kind));
  const help = note(
    "Each launch in order, with the operations fused into it. Lines follow the data.",
  );
  return el("div.graph", card(null, el("div.controls", legend(kinds), foldAll), help, flow), panel);
}

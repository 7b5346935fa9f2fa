// The launches in program order, with their data flow at the left and one fused region in detail.

const ROW_HEIGHT = 52;
const RAIL_WIDTH = 96;

const originsOf = (data, node) => (node.origins ?? []).map((index) => data.origins[index]);

/** The indices of the nodes that a remark is about, that work for a line, or that have a name. */
function launchesFor(data, { remark, line, op }) {
  const isMeant = (node) =>
    node.remarks.includes(parseInt(remark)) ||
    node.lines.some(([place]) => place === line) ||
    shortName(node.op) === op;
  return data.nodes.flatMap((node, index) => (node.launches && isMeant(node) ? [index] : []));
}

/** A row for each node, but one row for all the later rounds of a folded repeat. */
function graphRows(data, unfolded) {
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
  const isFused = node.remarks?.some((index) => data.remarks[index].applied) || work.length > 1;
  const values = node.values.slice(0, 3).join(", ") + (node.values.length > 3 ? ", \u2026" : "");
  const isAdded = node.launches && !origins.length;
  return [
    el(
      "span.top",
      el("b", shortName(node.op)),
      el("span.types", values),
      before > 0 && before !== after
        ? el("span.saving", { title: "launches in eager, and compiled" }, `${before} \u2192 ${after}`, together)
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

function graphView(data) {
  const given = address();
  const found = launchesFor(data, given);
  const asked = data.nodes[parseInt(given.at)] ? parseInt(given.at) : found[0];
  const firstFused = data.nodes.findIndex((node) => node.remarks?.length);
  let chosen = asked ?? Math.max(0, firstFused);
  const unfolded = new Set(data.repeats.filter((_, i) => given.open?.split("-").includes(`${i}`)));
  const flow = el("div.flow");
  const detail = el("div");
  const close = el("button.close", { onclick: closeSheet }, "Close");
  const isOpen = asked !== undefined && !given.closed;
  const panel = el(`aside.card.detail${isOpen ? ".open" : ""}`, close, detail);
  const foldAll = el("button", { onclick: foldRepeats }, "Fold repeats");
  const current = () => flow.querySelector("[aria-current]");
  const scrollToCurrent = () => current().scrollIntoView();

  function save() {
    const open = data.repeats.flatMap((repeat, i) => (unfolded.has(repeat) ? [i] : [])).join("-");
    remember({ at: chosen, open, closed: !panel.classList.contains("open") && 1 });
  }
  function closeSheet() {
    panel.classList.remove("open");
    current().focus();
    save();
  }
  function foldRepeats() {
    const repeat = foldOver(chosen);
    if (repeat) chosen = repeat[0] + ((chosen - repeat[0]) % repeat[1]);
    unfolded.clear();
    draw();
    current().focus();
    save();
  }
  function foldOver(index) {
    return data.repeats.find(([start, n, count]) => index >= start + n && index < start + n * count);
  }
  /** Steps through the launches that a remark, a line or a name led to. */
  function stepper() {
    const place = found.indexOf(chosen);
    const subject = data.remarks[given.remark]?.rule ?? given.op ?? placeName(data, given.line);
    const step = (label, index) => {
      function onclick() {
        chosen = index;
        draw();
        scrollToCurrent();
        detail.querySelector(`.${label}`).focus();
        save();
      }
      return found.length > 1 && el(`button.${label}`, { onclick }, label);
    };
    return el(
      "div.controls.stepper",
      el("span", place >= 0 && found.length > 1 && `${place + 1} of `, `${launches(found.length)} for ${subject}`),
      step("Previous", found.findLast((index) => index < chosen) ?? found.at(-1)),
      step("Next", found.find((index) => index > chosen) ?? found[0]),
    );
  }

  function draw() {
    if (foldOver(chosen)) unfolded.add(foldOver(chosen));
    const rows = graphRows(data, unfolded);
    const { picture, light } = rail(data, rows);
    const inRepeat = (index) =>
      data.repeats.some((r) => !unfolded.has(r) && index >= r[0] && index < r[0] + r[1]);
    const buttons = rows.map(({ index, repeat }, i) => {
      if (repeat) {
        const [, period, count] = repeat;
        const label = `The ${period > 1 ? `${period} steps` : "step"} above, ${counted(count - 1, "more time")}`;
        const onclick = () => (unfolded.add(repeat), draw()[i].focus(), save());
        return el(
          "button.node.fold.repeated",
          { onclick },
          el("b", label),
          el("span.bottom", "Show them. Their shapes may differ."),
        );
      }
      const node = data.nodes[index];
      const onclick = () => (panel.classList.add("open"), choose(i), save());
      const states = [inRepeat(index) && "repeated", found.includes(index) && "found"];
      return el(
        ["button.node", node.kind, ...states.filter(Boolean)].join("."),
        { onclick, style: `padding-left:${10 + 20 * node.depth}px` },
        nodeLabel(data, node),
      );
    });
    function choose(i) {
      chosen = rows[i].index;
      current()?.removeAttribute("aria-current");
      buttons[i].setAttribute("aria-current", "true");
      light(i);
      show(detail, found.length > 0 && stepper(), nodeDetail(data, data.nodes[chosen]));
      panel.scrollTop = 0;
    }
    show(flow, picture, el("div.nodes", buttons));
    foldAll.hidden = !unfolded.size;
    choose(rows.findIndex((row) => row.index === chosen));
    return buttons;
  }
  draw();
  if (asked !== undefined) requestAnimationFrame(scrollToCurrent);
  const kinds = Object.keys(KINDS).filter((kind) => data.nodes.some((node) => node.kind === kind));
  const help = note(
    "Each launch in order, with the operations fused into it. Lines follow the data.",
  );
  return el("div.graph", card(null, el("div.controls", legend(kinds), foldAll), help, flow), panel);
}

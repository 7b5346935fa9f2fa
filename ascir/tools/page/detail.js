// One launch of the graph: its source, its remarks, and the region that it replaced.

/** The operations of a region in layers. Like operations of one layer share a box. */
function regionPicture(data, node) {
  const depths = new Map();
  for (const index of node.origins) {
    const inside = data.origins[index].reads.filter((read) => depths.has(read));
    depths.set(
      index,
      inside.reduce((deepest, read) => Math.max(deepest, depths.get(read) + 1), 0),
    );
  }
  // Pull each operation down to just above its first reader, which keeps the edges short.
  const lowest = new Map();
  for (const index of node.origins.toReversed()) {
    depths.set(index, lowest.get(index) ?? depths.get(index));
    for (const read of data.origins[index].reads)
      lowest.set(read, Math.min(lowest.get(read) ?? Infinity, depths.get(index) - 1));
  }
  const boxOf = new Map();
  const layers = [...groupBy(node.origins, (index) => depths.get(index))].map(([depth, layer]) => {
    let width = 0;
    const groups = groupBy(layer, (index) => shortName(data.origins[index].op));
    const boxes = [...groups].map(([name, all]) => {
      const label = name + times(all.length);
      const isFree = !all.some((index) => data.origins[index].launches);
      const box = { label, isFree, half: label.length * 3.7 + 8, y: 14 + depth * 38 };
      box.x = width + box.half + 5;
      width += 2 * box.half + 10;
      all.forEach((index) => boxOf.set(index, box));
      return box;
    });
    boxes.forEach((box) => (box.x -= width / 2));
    return { boxes, width };
  });
  const edges = new Set();
  for (const [index, to] of boxOf)
    for (const from of data.origins[index].reads.map((read) => boxOf.get(read)).filter(Boolean)) {
      const bow = to.y - from.y > 38 ? (from.x < 0 ? -80 : 80) : 0;
      const [top, bottom] = [from.y + 11, to.y - 11];
      edges.add(
        `M${from.x} ${top}C${from.x + bow} ${top + 10} ${to.x + bow} ${bottom - 10} ${to.x} ${bottom}`,
      );
    }
  const boxes = layers.flatMap((layer) => layer.boxes);
  const width = Math.max(...layers.map((layer) => layer.width)) + 100;
  const height = Math.max(...boxes.map((box) => box.y)) + 14;
  return svg(
    "svg",
    { width, height, viewBox: `${-width / 2} 0 ${width} ${height}`, role: "img" },
    [...edges].map((d) => svg("path", { d })),
    boxes.map(({ label, isFree, half, x, y }) =>
      svg(
        "g",
        { class: isFree && "free" },
        svg("rect", { x: x - half, y: y - 11, width: 2 * half, height: 22, rx: 5 }),
        svg("text", { x, y: y + 4 }, label),
      ),
    ),
  );
}

function nodeDetail(data, node) {
  const remarks = (node.remarks ?? []).map((index) => data.remarks[index]);
  const kernel = node.kind === "kernel" && link({ view: "kernels", at: node.op }, "Show its code");
  const line = node.result && statementOf(data, node.result);
  const origins = originsOf(data, node);
  const others = node.region ? node.region.after - node.launches : 0;
  const aside = [
    others > 0 && `with ${counted(others, "other launch", "other launches")}`,
    origins.some((origin) => !origin.launches) && "dashed ones launched nothing",
  ];
  return [
    el("h2", node.op, " ", el("small", KINDS[node.kind]), " ", el("small", kernel)),
    node.kind === "boundary" && listing(numbered(node.values, 0), "IR"),
    node.place && excerpt(data, node.place),
    node.lines && [
      el("h3", "Device time ", el("small", `an estimated ${inTime(node.us)}`)),
      el("div.chart", lineRows(data, node.lines.map(([place, share]) => [place, share * node.us]))),
    ],
    origins.length > 1 && [
      el(
        "h3",
        `In place of ${counted(origins.length, "operation")} `,
        el("small", aside.filter(Boolean).join("; ")),
      ),
      el(`div.region.${node.kind}`, regionPicture(data, node)),
    ],
    remarks.length > 0 && el("h3", "Remarks"),
    remarks.map((remark) => remarkLine(remark, placeName(data, remark.place))),
    remarkTimes(data, remarks),
    line && [el("h3", "In the final IR"), listing([{ text: line.trim() }], "IR")],
  ];
}

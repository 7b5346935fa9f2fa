// Building blocks. A string always becomes a text node; nothing here parses markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value || value === 0) node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child || child === 0) node.append(child);
  return node;
}

/** `el("p.note", {title}, ...children)`. The attributes may be left out. */
function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  return fill(document.createElement(tag), { class: classes.join(" "), ...attributes }, children);
}

function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

const show = (parent, ...children) => {
  parent.replaceChildren();
  return fill(parent, {}, children);
};
const number = (n) => n.toLocaleString("en-US");
const signed = (n) => (n < 0 ? "\u2212" : "+") + number(Math.abs(n));
const counted = (n, one, many = `${one}s`) => `${number(n)} ${n === 1 ? one : many}`;
const launches = (n) => counted(n, "launch", "launches");
const inTime = (us) =>
  us < 999.5 ? `${us.toFixed(us < 9.95 ? 1 : 0)} us` : `${(us / 1000).toFixed(us < 1e4 ? 2 : 1)} ms`;
const times = (n) => (n > 1 ? ` \u00d7${number(n)}` : "");
const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);
const note = (...text) => el("p.note", ...text);
const card = (title, ...body) => el("section.card", title && el("h2", title), ...body);

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

/** `aten.add.Tensor` is `add`. */
const shortName = (op) => op.replace(/^(aten|torch\.npu)\.(\w+).*/, "$2").replace(/^torch\./, "");

function choice(labels, onChoose, chosen) {
  const buttons = labels.map((label) =>
    el("button", { "aria-pressed": String(label === chosen), onclick: () => choose(label) }, label),
  );
  function choose(label) {
    buttons.forEach((button, i) => button.setAttribute("aria-pressed", labels[i] === label));
    onChoose(label);
  }
  return el("div.choice", buttons);
}

const search = (label, onChange, value) =>
  el("input", {
    type: "search",
    placeholder: label,
    "aria-label": label,
    value,
    oninput: (event) => onChange(event.target.value),
  });

const patternOf = (query) => new RegExp(query.trim().replace(/[^\w\s]/gu, escaped), "giu");
const escaped = (character) => `\\u{${character.codePointAt(0).toString(16)}}`;
const matches = (text, query) => patternOf(query).test(text);

/** Marks each match in the element's text, also one that runs across its children. */
function marked(element, query) {
  if (!query?.trim()) return element;
  const found = [...element.textContent.matchAll(patternOf(query))];
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  const texts = [];
  while (walker.nextNode()) texts.push(walker.currentNode);
  let start = 0;
  for (const text of texts) {
    const { length } = text;
    for (const match of found.toReversed()) {
      const from = Math.max(match.index - start, 0);
      const to = Math.min(match.index + match[0].length - start, length);
      if (from >= to) continue;
      const part = text.splitText(from);
      part.splitText(to - from);
      part.replaceWith(el("mark", part.data));
    }
    start += length;
  }
  return element;
}

/** For what takes the place of a button, so that the keyboard goes on from there. */
function takeFocus(element) {
  element.tabIndex = -1;
  element.focus({ preventScroll: true });
}

/** Builds items a batch at a time, as the reader nears the end of those that are there. */
function lazily(items, build, batch) {
  const end = el("div");
  const list = el("div", end);
  let built = 0;
  const observer = new IntersectionObserver((seen) => seen.at(-1).isIntersecting && more(), {
    rootMargin: "1500px",
  });
  function more() {
    end.before(...items.slice(built, (built += batch)).map(build));
    observer.disconnect();
    if (built < items.length) observer.observe(end);
  }
  more();
  return list;
}

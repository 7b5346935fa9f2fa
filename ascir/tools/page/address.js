// The address holds the whole view, as in `#passes/5?q=cat`. So it survives reload, back and forward.

/** `{view, at, ...options}`, all of them strings. A damaged escape is kept as it is. */
function address() {
  const [, view, at, options] = location.hash.match(/^#?([^/?]*)\/?([^?]*)\??(.*)/);
  return { ...Object.fromEntries(new URLSearchParams(`${options}&at=${at}`)), view };
}

function hashOf({ view, at = "", ...options }) {
  const given = Object.entries(options).filter(([, value]) => value || value === 0);
  const query = String(new URLSearchParams(given));
  return `#${view}${at === "" ? "" : "/"}${encodeURIComponent(at)}${query && "?"}${query}`;
}

/** Records a change that the view has already made. Back undoes it, unless it is `minor`. */
function remember(changes, minor) {
  const hash = hashOf({ ...address(), ...changes });
  if (hash !== location.hash) history[minor ? "replaceState" : "pushState"](null, "", hash);
}

const link = (to, ...text) => el("a", { href: hashOf(to) }, ...text);

/** A list to choose from at the side, and the chosen thing. The filter stays for the next one. */
function browser(entries, chosen, body) {
  const items = entries.map(({ key, label, aside, isQuiet }) => {
    const to = () => ({ ...address(), at: key });
    const item = link(to(), el("span", label), el("small", aside));
    const onclick = () => (item.href = hashOf(to()));
    const state = { class: isQuiet && "quiet", "aria-current": key === chosen && "true" };
    return fill(item, { ...state, onclick }, []);
  });
  return el("div.browser", el("nav.list", items), body);
}

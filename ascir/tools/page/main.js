// Unpacks the data, and builds the view that the address names.

const VIEWS = new Map([
  ["Summary", summaryView],
  ["Graph", graphView],
  ["Remarks", remarksView],
  ["Passes", passesView],
  ["Kernels", kernelsView],
]);

async function unpack() {
  const bytes = Uint8Array.from(atob(document.getElementById("data").textContent), (c) =>
    c.charCodeAt(0),
  );
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  const data = await new Response(stream).json();
  return { ...data, excerpts: new Map(data.excerpts) };
}

function route(data) {
  const { view: name } = address();
  const nav = document.activeElement.closest("header nav, .list");
  const current = [...VIEWS.keys()].find((view) => view.toLowerCase() === name) ?? "Summary";
  const tabs = [...VIEWS.keys()].map((view) =>
    el("a", { href: `#${view.toLowerCase()}`, "aria-current": view === current && "page" }, view),
  );
  const heading = el("h1", { title: data.title }, data.title);
  const target = el("span.target", `ascir \u00b7 ${data.target}`);
  show(document.querySelector("header"), el("div", heading, target, el("nav", tabs)));
  show(document.querySelector("main"), VIEWS.get(current)(data));
  document
    .querySelector(".list [aria-current]")
    ?.scrollIntoView({ block: "nearest", inline: "center" });
  if (nav) document.querySelector(`${nav.className ? ".list" : "header"} [aria-current]`)?.focus();
  scrollTo(0, 0);
}

try {
  const data = await unpack();
  document.title = `${data.title} \u00b7 ascir`;
  // Unlike hashchange, this comes before the browser restores the scroll of an earlier view.
  addEventListener("popstate", () => route(data));
  addEventListener("keydown", ({ key }) => {
    const close = document.querySelector(".close");
    if (key === "Escape" && close?.offsetParent) close.click();
  });
  route(data);
} catch (error) {
  show(
    document.querySelector("main"),
    note(`This report is damaged, or the browser is too old: ${error}`),
  );
  throw error;
}

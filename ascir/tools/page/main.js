// Unpacks the data, and builds the view that the address names: `#passes/3`.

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
  return { ...data, excerpts: new Map(data.excerpts.map((each) => [each.place, each])) };
}

function route(data) {
  const [name] = location.hash.slice(1).split("/");
  const argument = new URLSearchParams(`a=${location.hash.slice(name.length + 2)}`).get("a");
  const current = [...VIEWS.keys()].find((view) => view.toLowerCase() === name) ?? "Summary";
  const tabs = [...VIEWS.keys()].map((view) =>
    el("a", { href: `#${view.toLowerCase()}`, "aria-current": view === current && "page" }, view),
  );
  const heading = el("h1", { title: data.title }, data.title);
  const target = el("span.target", `ascir \u00b7 ${data.target}`);
  show(document.querySelector("header"), el("div", heading, target, el("nav", tabs)));
  show(document.querySelector("main"), VIEWS.get(current)(data, argument));
  document
    .querySelector(".list [aria-current]")
    ?.scrollIntoView({ block: "nearest", inline: "center" });
  scrollTo(0, 0);
}

try {
  const data = await unpack();
  document.title = `${data.title} \u00b7 ascir`;
  addEventListener("hashchange", () => route(data));
  route(data);
} catch (error) {
  show(
    document.querySelector("main"),
    note(`This report is damaged, or the browser is too old: ${error}`),
  );
  throw error;
}

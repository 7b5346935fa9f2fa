// The generated kernels, and the module that launches them.

function kernelsView(data) {
  const whole = { name: "module", language: "Python", text: data.source };
  const kernel =
    [...data.kernels, whole].find(({ name }) => name === address().at) ?? data.kernels[0] ?? whole;
  const users = groupBy(
    data.nodes.filter((node) => node.kind === "kernel"),
    (node) => node.op,
  );
  const entries = data.kernels.map(({ name }) => ({
    key: name,
    label: name,
    aside: launches(users.get(name)?.length ?? 0),
  }));
  entries.push({ key: whole.name, label: "whole module" });

  const [user] = users.get(kernel.name) ?? [];
  const about = user
    ? note(
        "First launched for ",
        link({ view: "graph", at: data.nodes.indexOf(user) }, placeName(data, user.place)),
        ".",
      )
    : !data.kernels.length && note("No kernel was generated for this program.");
  const rows = numbered(kernel.text.trimEnd().split("\n"));
  const href = kernel === whole && URL.createObjectURL(new Blob([whole.text]));
  const save = href && el("a", { href, download: "module.py" }, "Save as module.py");
  const title = [kernel.name, " ", el("small", kernel.language)];
  const code = searchable(
    () => [about, save],
    () => rows,
    kernel.language,
  );
  return browser(entries, kernel.name, card(title, code));
}

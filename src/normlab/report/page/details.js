// Each run's explanation, command and configuration.

function commandBox(command, id) {
  const code = el("code", {}, command);
  const onclick = ({ target }) => {
    getSelection().selectAllChildren(code);
    navigator.clipboard?.writeText(command).then(
      () => (target.textContent = "Copied"),
      () => {},
    );
  };
  return el("div", { class: "command" }, code, el("button", { id, onclick }, "Copy"));
}

function numbered(heading, items, id) {
  const item = ([title, text, command], at) =>
    el("li", {}, el("b", {}, `${title}. `), text, command ? commandBox(command, `${id}-${at}`) : null);
  return items.length ? [el("h3", {}, heading), el("ol", {}, items.map(item))] : [];
}

function runDetails(run) {
  const line = ([key, value]) =>
    el("li", {}, el("span", { class: facts.keys.includes(key) && "differs" }, `${key}=${value}`));
  const body = el(
    "div",
    { class: "run" },
    [run.headline, ...run.notes].map((text) => el("p", {}, text)),
    numbered("What happened, in order", run.events),
    numbered("Worth trying next", run.suggestions, `try-${run.id}`),
    el("h3", {}, "To repeat it"),
    run.command ? commandBox(run.command, `repeat-${run.id}`) : "normlab did not train it, so there is no command.",
    disclosure(`config-${run.id}`, { class: "config" }, "Configuration", el("ul", {}, run.config.map(line))),
  );
  const summary = [dot(run), el("b", {}, runTitle(run)), pill(run), el("span", { class: "path" }, run.path)];
  return disclosure(`run-${run.id}`, {}, summary, body, runs.length <= 3);
}

function showRun(run) {
  const id = `run-${run.id}`;
  const others = (name) => state.getAll(name).filter((one) => one !== id);
  goTo(id, { open: [...others("open"), id], closed: others("closed") });
}

function drawDetails() {
  showSection("details", runs.length);
  fill($("#run-list"), view.listed.map(runDetails));
}

// Each run's explanation, command and configuration.

function commandBox(command, id) {
  const onclick = ({ target }) => {
    getSelection().selectAllChildren(target.previousSibling);
    const confirm = () => {
      target.textContent = "Copied";
      setTimeout(() => (target.textContent = "Copy"), 1500);
    };
    navigator.clipboard?.writeText(command).then(confirm, () => {});
  };
  return el("div", { class: "command" }, el("code", {}, command), el("button", { id, onclick }, "Copy"));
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

const showRun = (run) => goTo(`run-${run.id}`, toggled(`run-${run.id}`, true));

function drawDetails() {
  showSection("details", runs.length);
  fill($("#run-list"), view.listed.map(runDetails));
}

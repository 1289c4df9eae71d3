// The reader's choices. They live in the address, as in #heat?filter=depth%3D6&statistic=stream_rms, and every
// section is drawn from them. A control changes them with `update`, and never draws.

let state = new URLSearchParams();
// What the section that is being drawn has read. It is drawn again only when one of these changes.
let reads = new Map();

function readAll(name) {
  reads.set(name, JSON.stringify(state.getAll(name)));
  return state.getAll(name);
}

const read = (name) => readAll(name)[0];
const hasChanged = (earlier) => [...earlier].some(([name, was]) => JSON.stringify(state.getAll(name)) !== was);

// A value may be a list. An empty one takes the choice back.
function change(changes) {
  for (const [name, values] of Object.entries(changes)) {
    state.delete(name);
    for (const value of [values].flat()) if (value != null && value !== "") state.append(name, value);
  }
  state.sort();
}

function update(changes, remember = addToHistory) {
  // The entry that is left keeps the reader's place, for Back.
  writeAddress();
  change(changes);
  draw();
  remember(Object.keys(changes).join());
}

let lastChange = {};

// Each change is a step that Back undoes. Quick keystrokes in the filter or on the slider are one step.
function addToHistory(name) {
  const goesOn = ["filter", "step"].includes(name) && name === lastChange.name && Date.now() - lastChange.at < 1500;
  lastChange = { name, at: Date.now() };
  writeAddress(goesOn || addressParts().query === `${state}` ? "replaceState" : "pushState");
}

const updateInPlace = (changes) => update(changes, () => writeAddress());

const without = (prefix) =>
  Object.fromEntries([...state.keys()].filter((name) => name.startsWith(prefix)).map((name) => [name, null]));

// The section at the top of the window.
function currentSection() {
  const sections = [...document.querySelectorAll("section:not([hidden])")];
  const line = parseFloat(getComputedStyle(sections[0]).scrollMarginTop) + 8;
  return sections.findLast((section) => section.getBoundingClientRect().top <= line) ?? sections[0];
}

// The heading of what the reader has opened and is looking at, if anything.
function openOnScreen() {
  const isMeant = (summary) =>
    summary &&
    isOnScreen(summary.parentElement) &&
    summary.offsetParent &&
    (summary === document.activeElement || currentSection().contains(summary));
  return state
    .getAll("open")
    .map((id) => document.getElementById(id))
    .findLast(isMeant);
}

const addressParts = () => location.hash.match(/^#?(?<id>[^?]*)\??(?<query>.*)$/).groups;

// The address names what is in view. The exact place means nothing on another screen, so the history keeps that.
function writeAddress(method = "replaceState") {
  const anchor = openOnScreen() ?? currentSection();
  const hash = `#${anchor.id}${state.size ? `?${state}` : ""}`;
  history[method]({ top: anchor.getBoundingClientRect().top }, "", hash);
}

function followAddress() {
  const [{ id, query }, top] = [addressParts(), history.state?.top];
  [state, lastChange] = [new URLSearchParams(query), {}];
  $("#filter").value = state.get("filter") ?? "";
  draw();
  const target = document.getElementById(id);
  if (!target?.offsetParent) scrollTo(0, 0);
  else if (top == null) target.scrollIntoView();
  else scrollBy(0, target.getBoundingClientRect().top - top);
}

function goTo(id, changes = {}) {
  update(changes, () => {
    const target = document.getElementById(id);
    target.scrollIntoView();
    target.focus({ preventScroll: true });
    writeAddress("pushState");
  });
}

// The changes that open or close a disclosure.
function toggled(id, open) {
  const others = (name) => state.getAll(name).filter((one) => one !== id);
  return { open: [...others("open"), open ? id : null], closed: [...others("closed"), open ? null : id] };
}

// Fill a menu with [value, label, heading] and return the value in force: the reader's, if it is on offer.
function bindMenu(menu, name, options, preferred) {
  const offered = (value) => options.some(([one]) => one === value);
  const value = [read(name), preferred].find(offered) ?? options[0]?.[0];
  // Replacing the options would close the menu under the reader's hand.
  if (menu.offered !== JSON.stringify(options)) {
    menu.offered = JSON.stringify(options);
    const items = (some) => some.map(([value, label]) => el("option", { value }, label));
    const groups = [...groupBy(options, (option) => option[2])];
    fill(
      menu,
      groups.map(([label, some]) => (label ? el("optgroup", { label }, items(some)) : items(some))),
    );
  }
  menu.value = value;
  menu.parentElement.hidden = options.length < 2;
  menu.onchange = () => update({ ...without(`zoom.${menu.closest("section").id}.`), [name]: menu.value });
  return value;
}

// What was open when it first appeared. More runs or warnings must not close it under the reader's eyes.
const openAtFirst = new Map();

// A <details> that stays as the reader left it.
function disclosure(id, properties, summary, body, startsOpen = false) {
  if (!openAtFirst.has(id)) openAtFirst.set(id, startsOpen);
  const [isOpened, isClosed] = ["open", "closed"].map((name) => readAll(name).includes(id));
  const open = isOpened || (openAtFirst.get(id) && !isClosed);
  const ontoggle = ({ target }) => {
    if (target.open !== open && target.isConnected) updateInPlace(toggled(id, target.open));
  };
  return el("details", { ...properties, id: `box-${id}`, open, ontoggle }, el("summary", { id }, summary), body);
}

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

function update(changes) {
  change(changes);
  draw();
  writeAddress();
}

const without = (prefix) =>
  Object.fromEntries([...state.keys()].filter((name) => name.startsWith(prefix)).map((name) => [name, null]));

// The section at the top of the window.
function currentSection() {
  const sections = [...document.querySelectorAll("section:not([hidden])")];
  const line = parseFloat(getComputedStyle(sections[0]).scrollMarginTop) + 8;
  return sections.findLast((section) => section.getBoundingClientRect().top <= line) ?? sections[0];
}

// The address names the section. The exact place in it means nothing on another screen, so the history keeps that.
function writeAddress(method = "replaceState") {
  const section = currentSection();
  const hash = `#${section.id}${state.size ? `?${state}` : ""}`;
  history[method]({ top: section.getBoundingClientRect().top }, "", hash);
}

function followAddress() {
  const [, id, query] = location.hash.match(/^#?([^?]*)\??(.*)$/);
  const top = history.state?.top;
  state = new URLSearchParams(query);
  $("#filter").value = state.get("filter") ?? "";
  draw();
  const target = document.getElementById(id);
  if (!target?.offsetParent) scrollTo(0, 0);
  else if (top == null) target.scrollIntoView();
  else scrollBy(0, target.getBoundingClientRect().top - top);
}

// A step that the browser's Back button undoes.
function goTo(id, changes = {}) {
  writeAddress();
  writeAddress("pushState");
  update(changes);
  const target = document.getElementById(id);
  target.scrollIntoView();
  target.focus({ preventScroll: true });
  writeAddress();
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

// A <details> that stays as the reader left it.
function disclosure(id, properties, summary, body, openAtFirst = false) {
  const name = openAtFirst ? "closed" : "open";
  const open = readAll(name).includes(id) !== openAtFirst;
  const ontoggle = ({ target }) => {
    if (target.open === open || !target.isConnected) return;
    const others = state.getAll(name).filter((one) => one !== id);
    update({ [name]: target.open === openAtFirst ? others : [...others, id] });
  };
  return el("details", { ...properties, open, ontoggle }, el("summary", { id }, summary), body);
}

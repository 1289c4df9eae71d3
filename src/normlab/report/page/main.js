// Draw the sections from the state, and again when it, the data, the theme or the window changes.

const SECTIONS = [
  ...[drawAnswers, drawSummary, drawTable, drawComparisons, drawMap, drawCurves],
  ...[drawDepth, drawHeat, drawExperts, drawAgainst, drawFrontier, drawDetails],
];
// For each section, what it was last drawn from.
const drawnFrom = new Map();

// Drawing changes heights. The reader's place on the page stays as it was.
function keepingThePlace(action) {
  const focused = document.activeElement;
  const startsInView = (element, share) => {
    const { top } = element.getBoundingClientRect();
    return top >= 0 && top < share * innerHeight;
  };
  const anchors = [
    focused.id && focused.closest("main") && startsInView(focused, 1) && focused,
    openOnScreen(),
    [...document.querySelectorAll("section:not([hidden])")].find((section) => startsInView(section, 0.5)),
    currentSection(),
  ];
  const places = anchors.filter(Boolean).map((anchor) => [anchor.id, anchor.getBoundingClientRect().top]);
  action();
  if (!focused.isConnected) document.getElementById(focused.id)?.focus({ preventScroll: true });
  const [id, before] = places.find(([id]) => document.getElementById(id)?.offsetParent) ?? [];
  if (!id) return;
  const anchor = document.getElementById(id);
  const moved = () => anchor.getBoundingClientRect().top - before;
  // Near the top of the page no scrolling makes up for a table that has shrunk, so a gap does.
  $("#happened").style.paddingBottom = "";
  const gap = anchor.closest("#happened") ? 0 : Math.max(0, -moved() - scrollY);
  $("#happened").style.paddingBottom = `${gap}px`;
  scrollBy(0, moved());
  // A section may have shrunk away above the window.
  if (anchor.matches("section") && !isOnScreen(anchor)) anchor.scrollIntoView();
}

function draw() {
  chooseRuns();
  readTheme();
  const ids = [view.matching, view.listed, view.chosen].map((some) => some.map((run) => run.id));
  const common = JSON.stringify([dataVersion, DARK.matches, document.body.clientWidth, ids]);
  keepingThePlace(() => {
    drawChoices();
    drawWatcher();
    for (const section of SECTIONS) {
      const last = drawnFrom.get(section);
      if (last?.common === common && !hasChanged(last.reads)) continue;
      reads = new Map();
      section();
      drawnFrom.set(section, { common, reads });
    }
    reads = new Map();
  });
}

const source = embedded();
await load(source);
takeStamp(source.stamp);
history.scrollRestoration = "manual";
followAddress();

$("#filter").oninput = afterAPause(() => update({ filter: $("#filter").value }), 200);
for (const link of document.querySelectorAll("nav a")) {
  link.onclick = (event) => {
    event.preventDefault();
    goTo(link.hash.slice(1));
  };
}
addEventListener("popstate", followAddress);
addEventListener("scroll", afterAPause(writeAddress, 150));
addEventListener("resize", afterAPause(draw, 200));
DARK.addEventListener("change", draw);
if (watcher) watch();
document.body.dataset.ready = "true";

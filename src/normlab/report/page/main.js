// Draw everything, and again when the filter, the window or the runs on disk change.

function drawAll() {
  drawTable();
  drawMap();
  drawCurves();
  drawLayers();
  drawAgainst();
  drawFrontier();
  drawDetails();
}

function afterAPause(action, milliseconds) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(action, milliseconds);
  };
}

function reload() {
  try {
    sessionStorage.setItem(STORE, JSON.stringify({ ...state, scroll: scrollY, tableScroll: $(".card").scrollTop }));
  } catch {
    // The page then comes back with its first choices.
  }
  if ($("#live").checked) location.reload();
}

$("#filter").value = state.filter;
$("#filter").oninput = afterAPause(() => {
  state.filter = $("#filter").value;
  drawAll();
}, 200);
addEventListener("resize", afterAPause(drawAll, 200));
drawAll();

if (state.scroll != null) {
  scrollTo(0, state.scroll);
  $(".card").scrollTop = state.tableScroll;
}
if (facts.refresh) {
  // The clock starts again whenever the reader does something, so the page never reloads under their hands.
  const later = afterAPause(reload, 1000 * facts.refresh);
  for (const event of ["pointerdown", "pointermove", "keydown", "input", "wheel"]) addEventListener(event, later);
  later();
}
document.body.dataset.ready = "true";

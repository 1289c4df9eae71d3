// A page under `normlab report --watch` takes in newer data without reloading, so zoom, focus and typing go on.

let stamp;
// What the watcher last said of itself. A sweep may write the same page in between, and says nothing.
let watcher, watcherSeenAt;
// When a look last ended, with or without an answer. Time in which the page did not look is no silence.
let lookedAt = Date.now() / 1000;
let wasLive = false;
let isPointerDown = false;

function takeStamp(text) {
  const earlier = stamp;
  stamp = JSON.parse(text);
  if (stamp.watcher && stamp.time !== earlier?.time) {
    // The page's own clock where it can: the watcher may run on another machine.
    [watcher, watcherSeenAt] = [stamp.watcher, earlier ? Date.now() / 1000 : stamp.time];
  }
}

const watcherIsSilent = () => lookedAt - watcherSeenAt > watcher.patience;

function drawWatcher() {
  fill($("#written"), stamp.written);
  const isLive = watcher && !watcher.ended;
  const ended = watcher?.ended
    ? "The watcher has ended, so this page does not update until another starts."
    : isLive && watcherIsSilent() && `The watcher seems to have ended: the last page is of ${stamp.written}.`;
  // Who opens the last page later needs no alarm.
  wasLive ||= Boolean(isLive);
  fill($("#watcher"), wasLive && ended);
  fill($("#watched"), watcher && (ended ? " · the watcher has ended" : ` · updates every ${watcher.every} s`));
  $("#pause").hidden = !isLive;
  $("#live").checked = !state.has("paused");
}

function lookForUpdates() {
  if ($("iframe")) lookedAt = Date.now() / 1000;
  $("iframe")?.remove();
  if (!state.has("paused") && !(watcher.ended && document.hidden)) {
    // A query that is new each time gets past every cache.
    const src = Object.assign(new URL(location.href), { hash: "" });
    src.searchParams.set("update", Date.now());
    document.body.append(el("iframe", { name: UPDATE_FRAME, src, hidden: "" }));
    drawWatcher();
  }
}

function watch() {
  let timer;
  // The next look waits for this one's answer, or for long enough that none will come.
  const lookIn = (seconds) => {
    clearTimeout(timer);
    timer = setTimeout(() => {
      lookForUpdates();
      lookIn(state.has("paused") ? watcher.every : watcher.every + 10);
    }, 1000 * seconds);
  };
  addEventListener("message", async ({ source, data }) => {
    if (!source || source !== $("iframe")?.contentWindow) return;
    $("iframe").remove();
    // Drawing would break off a drag or a click.
    if (!isPointerDown && !state.has("paused")) {
      if (data.numbers !== packed.numbers) holdTheSlider();
      await load(data);
      takeStamp(data.stamp);
      lookedAt = Date.now() / 1000;
      draw();
    }
    // After the watcher's end too, since another may be started.
    lookIn(watcher.ended ? Math.max(2, watcher.every) : watcher.every);
  });
  addEventListener("pointerdown", () => (isPointerDown = true), true);
  for (const type of ["pointerup", "pointercancel"]) addEventListener(type, () => (isPointerDown = false), true);
  // An open menu swallows the release.
  addEventListener("pointermove", (event) => (isPointerDown = event.buttons > 0), true);
  $("#live").onchange = ({ target }) => updateInPlace({ paused: target.checked ? null : 1 });
  lookIn(watcher.every);
}

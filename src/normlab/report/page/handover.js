// A watched page gets newer data by opening its own file in a hidden frame, since a local page may not fetch.
// This script is that frame's part. It comes before the plotting library, which the frame then never loads.

const UPDATE_FRAME = "normlab-update";
const embedded = () =>
  Object.fromEntries(["stamp", "facts", "numbers"].map((id) => [id, document.getElementById(id).textContent]));

if (window.name === UPDATE_FRAME && parent !== window) {
  // Files have no origin to name, and only another file can frame one.
  parent.postMessage(embedded(), location.protocol === "file:" ? "*" : location.origin);
  stop();
}

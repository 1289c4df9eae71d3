"""A made-up sweep with something for every section of the dashboard, a trained one, and ways to read a page."""

import itertools
import re
import signal
from contextlib import contextmanager, suppress
from urllib.parse import unquote, urlencode

import numpy as np

from normlab.cli.main import main
from normlab.report import write_report
from normlab.runs import RunWriter
from synthetic import make_run

TRAINED = [
    *("recipe=classic", "steps=120", "width=32", "seq_len=32", "batch_size=8", "eval.tokens=1024"),
    *("judge.margin=0.03", "logger=none", "threads=1"),
]
STEPS = 600
NAMES = {"pre": "Pre-LN", "post": "Post-LN"}
# By placement, depth, lr and seed.
OUTCOMES = {
    ("pre", 2, 0.001, 0): "learned",
    ("pre", 6, 0.001, 0): "learned",
    ("pre", 6, 0.001, 1): "learned",
    ("pre", 6, 0.01, 0): "learned",
    ("post", 2, 0.001, 0): "learned",
    ("post", 6, 0.001, 0): "undecided",
    ("post", 6, 0.01, 0): "stalled",
}


class Tab:
    """Any console error, or any request but for the page itself, is a trouble."""

    def __init__(self, browser, address, **options):
        address = address if isinstance(address, str) else address.as_uri()
        self.page, self.troubles = (
            browser.new_page(**{"viewport": {"width": 1280, "height": 768}} | options),
            [],
        )
        allowed, note = (address.partition("#")[0], "data:", "blob:"), self.troubles.append
        self.page.set_default_timeout(60_000)
        self.page.on("console", lambda line: line.type in ("error", "warning") and note(line.text))
        self.page.on("pageerror", lambda error: note(error.stack))
        self.page.on("request", lambda request: request.url.startswith(allowed) or note(request.url))
        self.page.goto(address)
        self.page.wait_for_selector("body[data-ready]")

    def lend(self):
        yield self.page
        troubles, self.troubles[:] = list(self.troubles), []
        assert troubles == []


def report(folder):
    return write_report([folder], folder / "report.html")


def vanish(metrics, layers):
    layers[..., 0] = 0.1
    layers[10:, :2, 0] = layers[99:, 2:4, 0] = 1e-9


def write_sweep(folder):
    for (placement, depth, lr, seed), outcome in OUTCOMES.items():
        summary = {"labels": {"placement": NAMES[placement]}}
        summary["statistics"] = {
            "acc": {"label": "Accuracy", "definition": "Share right.", "log_scale": True}
        }
        if outcome == "stalled":
            summary["findings"] = [{"kind": "vanishing", "step": 11, "layers": [0, 1, 2, 3], "evidence": ""}]
        settings = {"placement": placement, "depth": depth, "lr": lr, "seed": seed, "judge.min_steps": 1000}
        path, edit = folder / f"{placement}-{depth}-{lr}-{seed}", vanish if outcome == "stalled" else None
        make_run(path, outcome, edit, summary, 20, gain=1 + 50 * lr, steps=STEPS, **settings)
        at = np.arange(1, STEPS + 1)
        with RunWriter(path) as writer:
            writer.append("drop", ["drop_loss_delta"], [STEPS], np.linspace(0.1, 1, depth)[None, :, None])
            if (placement, depth) == ("pre", 2):
                guards = np.stack([at == 333, np.where(at == 50, 0.5, 1), at == 0, at / 2], 1)
                writer.append("own", ["spike_skipped", "zclip_factor", "qk_clipped_heads", "acc"], at, guards)
                writer.append("gates", ["gate <b>"], [1, STEPS], [[[1], [np.nan]], [[3], [np.nan]]])
    report(folder)
    return folder


@contextmanager
def at_step(step, action):
    from torch.optim.optimizer import register_optimizer_step_post_hook

    steps = itertools.count(1)
    with register_optimizer_step_post_hook(lambda *_: action() if next(steps) == step else None):
        yield


def train_sweep(folder):
    """Real runs with every ending. They are too short to beat the floor by the usual margin."""

    def train(*settings):
        return main(["train", *TRAINED, *settings, f"out={folder}"])

    for settings in itertools.product(
        ("placement=pre", "placement=post"),
        ("depth=2", "depth=6"),
        ("lr=0.01", "lr=0.1"),
        ("seed=0", "seed=1"),
    ):
        # Deep Post-LN collapses, and this leaves one of its seeds undecided all the same.
        is_spared = {"placement=post", "depth=6", "seed=0"} < set(settings)
        assert train(*settings, *["judge.dead_ratio=1e300"] * is_spared) == 0
    assert train("depth=2", "lr=1000") == 0
    with at_step(25, lambda: 1 / 0), suppress(ZeroDivisionError):
        train("depth=2", "lr=0.01", "seed=2")
    with at_step(35, lambda: signal.raise_signal(signal.SIGTERM)):
        train("depth=2", "lr=0.01", "seed=3")
    report(folder)
    return folder


def go(page, section="happened", **state):
    """Set the address, as a reader who pastes one does."""
    page.evaluate("hash => { location.hash = hash; }", f"#{section}?{urlencode(state, doseq=True)}")
    page.wait_for_function(
        "text => document.querySelector('#filter').value === text", arg=state.get("filter", "")
    )


def plots(page, host):
    """The traces of each plot under an element, as Plotly holds them."""
    return page.eval_on_selector_all(f"{host} .js-plotly-plot", "plots => plots.map(plot => plot.data)")


def layout(page, host):
    return page.eval_on_selector(f"{host} .js-plotly-plot", "plot => plot.layout")


def named(traces, name):
    return [trace for trace in traces if trace.get("name") == name]


def texts(page, selector):
    return [text.strip() for text in page.locator(selector).all_text_contents()]


def top_of(page, selector):
    return page.eval_on_selector(selector, "element => element.getBoundingClientRect().top")


def apply_filter(page, text, count):
    page.fill("#filter", text)
    page.wait_for_selector(f"#count:text-is('{count}')")


def is_on_screen(page, selector):
    box, size = page.locator(selector).first.bounding_box(), page.viewport_size
    return 0 <= box["y"] <= size["height"] - box["height"] and 0 <= box["x"] <= size["width"] - box["width"]


def picture_words(page, host):
    """The text of what the camera would save."""
    plot = page.locator(f"{host} .js-plotly-plot").first
    svg = plot.evaluate("""plot => new Promise(done => {
        const download = Plotly.downloadImage;
        Plotly.downloadImage = picture => done(Plotly.toImage(picture, {format: "svg"}));
        plot.querySelector("[data-title='Download plot as a PNG']").click();
        Plotly.downloadImage = download;
    })""")
    return " ".join(re.findall(r">([^<]+)<", unquote(svg)))


def zoom_in(page, host):
    area = page.locator(f"{host} .nsewdrag").first
    area.evaluate("area => area.scrollIntoView({block: 'center'})")
    box = area.bounding_box()
    page.mouse.move(box["x"] + 40, box["y"] + 40)
    page.mouse.down()
    page.mouse.move(box["x"] + 160, box["y"] + 140, steps=2)
    page.mouse.up()
    page.wait_for_selector("#clear-zoom")
    return layout(page, host)["xaxis"]["range"]

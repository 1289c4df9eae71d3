"""The tables, the figure and the page of an inspection, from its plain data."""

import base64
import math
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from normlab.judge.formatting import figure, printable
from normlab.report.own_files import refuse_other_page, save_page
from normlab.report.palette import COLOURS
from normlab.report.tables import TextTable
from normlab.runs.columns import FP16_LIMIT

if TYPE_CHECKING:
    from normlab.report.figures import Plot

Measures = Mapping[str, Any]

_TABLES = {
    "The stream, in fp32": {
        "stream_rms": "RMS",
        "stream_max_abs": "largest",
        "stream_max_feature": "feature",
        "stream_max_position": "position",
        "stream_max_token": "token",
        "drop_loss_delta": "dropped: loss",
        "drop_output_change": "dropped: output",
    },
    **{
        title: {
            f"{kind}_entropy": "entropy",
            f"{kind}_max_logit": "largest logit",
            f"{kind}_sink_weight": "top key's weight",
            f"{kind}_sink_position": "position",
            f"{kind}_sink_token": "token",
        }
        for kind, title in (("attn", "Self-attention"), ("cross_attn", "Cross-attention"))
    },
    "Gradients, units and experts": {
        "grad_norm": "gradient",
        "grad_cosine_fp16": "cos fp16",
        "grad_cosine_bf16": "cos bf16",
        "units_silent": "silent",
        "units_dead": "dead",
        "expert_load_max": "top load",
        "experts_idle": "idle",
    },
}
# Each panel's title, whether its axis is logarithmic, and its lines.
_PANELS = (
    ("The stream", True, {"stream_max_abs": "largest", "stream_rms": "RMS"}),
    ("Attention entropy", False, {"attn_entropy": "self", "cross_attn_entropy": "cross"}),
    ("Weight on the top key", False, {"attn_sink_weight": "self", "cross_attn_sink_weight": "cross"}),
    ("Gradient norm", True, {"grad_norm": "weights", "stream_grad_norm": "stream"}),
    ("Cosine with the fp32 gradient", False, {"grad_cosine_fp16": "fp16", "grad_cosine_bf16": "bf16"}),
    (
        "Dropping the layer",
        False,
        {"drop_loss_delta": "rise of the loss", "drop_output_change": "output's change"},
    ),
)


def tables(found: Measures) -> list[TextTable]:
    made = []
    for title, headers in _TABLES.items():
        columns = [name for name in headers if any(one.get(name) is not None for one in found["layers"])]
        layers = [one for one in found["layers"] if any(one.get(name) is not None for name in columns)]
        rows = [[one["name"], *(_cell(name, one.get(name)) for name in columns)] for one in layers]
        made += [TextTable(title, ["layer", *map(headers.__getitem__, columns)], rows)] if rows else []
    return made


def sentences(found: Measures) -> list[str]:
    return [
        *_facts(found),
        *(f"{one['severity'].capitalize()} ({one['kind']}): {one['text']}" for one in found["findings"]),
        *(f"Note: {note}" for note in found["notes"]),
    ]


def _facts(found: Measures) -> list[str]:
    lines = [
        f"{found['model']} ({found['class']}, {found['parameters']:,} parameters) ran on {found['input']}."
    ]
    if "grad_norm" in found["fp32"]:
        loss = "" if found["loss"] is None else f"; the loss is {figure(found['loss'])}"
        lines.append(f"Gradients are of {found['objective']}{loss}.")
    if (headroom := found["fp16"]["headroom"]) is not None and not found["fp32"]["first_not_finite"]:
        top = found["fp32"]["largest"]
        lines.append(
            f"The largest activation is {_cell('', top['value'])}, at the {top['side']} of {top['module']}. "
            f"fp16's limit is {_cell('', headroom)} times that."
        )
    for precision in ("fp16", "bf16"):
        if math.isfinite(cosine := found[precision].get("grad_cosine", math.nan)):
            lines.append(
                f"Under {precision} autocast, the gradient has a cosine of {cosine:.4f} with fp32's."
            )
    return lines


def _cell(column: str, value: Any) -> str:
    if not isinstance(value, float):
        return "-" if value is None else printable(str(value))
    if column.startswith("grad_cosine"):
        return "-" if math.isnan(value) else f"{value:.4f}"
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else figure(value)


def plot(found: Measures) -> "Plot":
    """The layers from left to right, with a gap between stacks."""
    from normlab.report.figures.canvas import SOFT, Plot, panels, plain, style

    layers = found["layers"]
    stacks = list(dict.fromkeys(one["stack"] for one in layers))
    gap: dict[str, Any] = {}
    slots = [one for stack in stacks for one in [*(x for x in layers if x["stack"] == stack), gap]][:-1]
    ticks = [at for at, one in enumerate(slots) if one and one["layer"] % math.ceil(len(layers) / 8) == 0]

    def values(column: str, log: bool) -> list[float]:
        given = (one.get(column) for one in slots)
        return [x if x is not None and math.isfinite(x) and (x > 0 or not log) else math.nan for x in given]

    with style():
        canvas, axes = panels(len(_PANELS), across=3)
        for panel, (title, log, lines) in zip(axes, _PANELS, strict=True):
            panel.set(title=title, xlabel=plain(", then ".join(filter(None, stacks))[:60] or "layer"))
            panel.set_xticks(ticks, [str(slots[at]["layer"]) for at in ticks])
            for colour, (column, label) in zip(COLOURS, lines.items(), strict=False):
                if not all(map(math.isnan, y := values(column, log))):
                    panel.plot(y, color=colour, label=label, marker="o", markersize=3)
                    if column == "stream_max_abs" and any(x > FP16_LIMIT / 100 for x in y):
                        panel.axhline(FP16_LIMIT, color=SOFT, linestyle=":", label="fp16's limit")
            if panel.lines:
                panel.ticklabel_format(axis="y", useOffset=False)
                if log:
                    panel.set_yscale("log")
                panel.legend()
            else:
                panel.text(0.5, 0.5, "not measured", color=SOFT, ha="center", transform=panel.transAxes)
                panel.set_yticks([])
    return Plot(canvas, layers)


def write_page(found: Measures, path: Path) -> Path:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    refuse_other_page(path)
    with tempfile.TemporaryDirectory() as scratch:
        picture = plot(found).save(Path(scratch, "figure"), ["png"])[0].read_bytes()
    templates = Environment(
        loader=PackageLoader("normlab.report", "."), autoescape=True, undefined=StrictUndefined
    )
    page = templates.get_template("inspection.html").render(
        found=found, facts=_facts(found), tables=tables(found), picture=base64.b64encode(picture).decode()
    )
    return save_page(path, page)

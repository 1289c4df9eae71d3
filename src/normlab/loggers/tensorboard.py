"""Write one event file into the run folder, so that `tensorboard --logdir OUT` names runs by folder."""

import io
import os
import struct
import time
from collections.abc import Iterable, Mapping
from contextlib import closing
from typing import Any

import google_crc32c
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.custom_scalar import layout_pb2
from tensorboard.plugins.custom_scalar import metadata as layout_metadata
from tensorboard.plugins.hparams import api_pb2, plugin_data_pb2
from tensorboard.plugins.hparams import metadata as hparams_metadata
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.util.tensor_util import make_tensor_proto

from normlab.config import METHOD_GROUPS, Config, meaning_of
from normlab.loggers.mirror import Notify
from normlab.loggers.scalars import CURVES, LAYER_PREFIX, MORE, Rows
from normlab.loggers.verdict import FINAL, HEAT_MAP, SCORES, FinalReport
from normlab.runs import Run
from normlab.runs.columns import LAYER_DROP, LAYERS

_PREFIX = "events.out.tfevents."
# TensorBoard takes the table's columns from one run, so all runs name the same. It starts with five.
_SHOWN_FIRST = ("outcome", "placement", "norm", "depth", "lr")
_SETTINGS = {
    key: field.annotation
    for key, field in Config.model_fields.items()
    if meaning_of(key).decides == "record" and key not in ("probe", "eval", "notes", "handover")
}
_COLUMNS = tuple(dict.fromkeys([*_SHOWN_FIRST, "seed", "findings", *_SETTINGS, "method_parameters"]))
_NUMBERS = {key for key, kind in _SETTINGS.items() if kind in (int, float)}
_MAIN_OVERLAYS = ("grad_norm", "stream_grad_norm", "stream_rms")


class TensorBoardMirror:
    """Always starts a new file from step 1: the old one may be ahead of the record, behind it or torn."""

    after = 0

    def __init__(self, run: Run, notify: Notify) -> None:
        self._run = run
        for old in run.path.glob(f"{_PREFIX}*.normlab"):
            old.unlink()
        # A TensorBoard that is already watching reads files in the order of their names.
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)
        path = run.path / f"{_PREFIX}{seconds}.{nanoseconds:09d}.{os.getpid()}.normlab"
        self._file = path.open("wb")
        self._emit(file_version="brain.Event:2")
        # This makes such a TensorBoard forget what it read from the old file.
        self._emit(session_log=SessionLog(status=SessionLog.START))
        self._emit(summary=_layout())
        self._file.flush()

    def write(self, rows: Rows) -> None:
        for step, values in rows:
            scalars = [Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()]
            self._emit(step=step, summary=Summary(value=scalars))
        self._file.flush()

    def finish(self, verdict: FinalReport | None) -> None:
        with closing(self._file):
            if verdict is None:
                return
            step = verdict.summary["steps_done"]
            self.write([(step, {f"{FINAL}/{key}": value for key, value in verdict.scores.items()})])
            self.write(list(enumerate(verdict.profiles)))
            self._emit(step=step, summary=text_pb("verdict", _sentences(verdict)))
            self._emit(summary=Summary(value=_hparams(self._run, verdict)))
            if picture := verdict.heat_map:
                picture.save(png := io.BytesIO(), "PNG", compress_level=3)
                image = Summary.Image(
                    height=picture.height, width=picture.width, encoded_image_string=png.getvalue()
                )
                self._emit(step=step, summary=Summary(value=[Summary.Value(tag=HEAT_MAP, image=image)]))

    def _emit(self, **fields: Any) -> None:
        event = Event(wall_time=time.time(), **fields).SerializeToString()
        self._file.write(_with_checksum(struct.pack("<Q", len(event))) + _with_checksum(event))


def _with_checksum(data: bytes) -> bytes:
    """TensorBoard's own writer computes this in pure Python, which took 2% of a run."""
    crc = google_crc32c.value(data)
    return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _sentences(verdict: FinalReport) -> str:
    lines = [f"{verdict.summary['outcome']}: {verdict.summary.get('reason') or ''}"]
    lines += [f"{f['kind']} at step {f['step']}: {f['evidence']}" for f in verdict.summary["findings"]]
    # Indented, so that Markdown leaves the text as it is.
    return "\n".join(f"    {line}" for line in "\n".join(lines).splitlines())


def _layout() -> Summary:
    def category(title: str, charts: Mapping[str, str], closed: bool) -> Any:
        made = [
            layout_pb2.Chart(title=name, multiline=layout_pb2.MultilineChartContent(tag=[pattern]))
            for name, pattern in charts.items()
        ]
        return layout_pb2.Category(title=title, chart=made, closed=closed)

    def overlays(columns: Iterable[str]) -> dict[str, str]:
        return {f"{LAYERS[name].label} by layer": rf"^{LAYER_PREFIX}{name}/\d+$" for name in columns}

    others = [name for name in LAYERS if name not in (*_MAIN_OVERLAYS, *LAYER_DROP)]
    main = {"Loss against the floor": f"^({CURVES}/loss|{MORE}/floor)$", **overlays(_MAIN_OVERLAYS)}
    layout = layout_pb2.Layout(
        category=[category("Overview", main, False), category("More by layer", overlays(others), True)]
    )
    value = Summary.Value(
        tag=layout_metadata.CONFIG_SUMMARY_TAG,
        metadata=layout_metadata.create_summary_metadata(),
        tensor=make_tensor_proto(layout.SerializeToString()),
    )
    return Summary(value=[value])


def _hparams(run: Run, verdict: FinalReport) -> list[Any]:
    parameters = [key for key in run.config if "." in key and key.partition(".")[0] in METHOD_GROUPS]
    values = {
        **run.config,
        "outcome": verdict.summary["outcome"],
        "findings": verdict.findings,
        "method_parameters": " ".join(f"{key}={run.config[key]}" for key in parameters),
        "overrides": " ".join(verdict.summary.get("overrides") or []),
    }
    experiment = api_pb2.Experiment(
        metric_infos=[
            api_pb2.MetricInfo(name=api_pb2.MetricName(tag=f"{FINAL}/{key}"), display_name=key)
            for key in SCORES
        ]
    )
    start = plugin_data_pb2.SessionStartInfo(group_name=_valid(run.name), start_time_secs=time.time())
    for key in _COLUMNS:
        value = values.get(key)
        kind = api_pb2.DATA_TYPE_FLOAT64 if key in _NUMBERS else api_pb2.DATA_TYPE_STRING
        experiment.hparam_infos.add(name=key, type=kind, differs=key in _SHOWN_FIRST)
        if key not in _NUMBERS:
            start.hparams[key].string_value = "" if value is None else _valid(str(value))
        elif isinstance(value, int | float):
            start.hparams[key].number_value = value
    end = plugin_data_pb2.SessionEndInfo(status=api_pb2.STATUS_SUCCESS, end_time_secs=time.time())
    return [
        Summary.Value(
            tag=tag,
            metadata=hparams_metadata.create_summary_metadata(plugin_data_pb2.HParamsPluginData(**data)),
            tensor=make_tensor_proto(0.0),
        )
        for tag, data in [
            (hparams_metadata.EXPERIMENT_TAG, {"experiment": experiment}),
            (hparams_metadata.SESSION_START_INFO_TAG, {"session_start_info": start}),
            (hparams_metadata.SESSION_END_INFO_TAG, {"session_end_info": end}),
        ]
    ]


def _valid(text: str) -> str:
    """Protocol buffers refuse the surrogates that stand for undecodable bytes in a path."""
    return text.encode("utf-8", "backslashreplace").decode()

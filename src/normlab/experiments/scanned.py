"""The evidence of a study that measures models at initialisation."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from normlab.comparisons.factors import varies
from normlab.config import Config
from normlab.data import load_corpus
from normlab.errors import ConfigError
from normlab.experiments.readings import Sample
from normlab.experiments.spec import Study
from normlab.experiments.writeup import Exhibits, listed
from normlab.report import scan as scan_report
from normlab.report.tables import markdown_table
from normlab.runs.columns import SCAN
from normlab.runs.identity import code_hash
from normlab.sweeps.scan import scan
from normlab.trainer import machine


class Scanned:
    """A check reads the log10 of a scan's column, so that a difference is a ratio."""

    def __init__(self, configs: Sequence[Config], study: Study) -> None:
        self._configs = configs
        used = (check.measure for claim in study.claims for check in claim.checks)
        if unknown := [name for name in used if name not in SCAN]:
            raise ConfigError(f"A scan has no measure {unknown[0]}. Choices: {', '.join(SCAN)}.")
        self._frame = scan(configs)

    def samples(self) -> list[Sample]:
        table = [config.flat() for config in self._configs]
        # A row holds only the settings that were swept, and a check may name others too.
        shared = {key: value for key, value in table[0].items() if not varies(table, key)}

        def sample(row: dict[Any, Any]) -> Sample:
            settings = shared | {key: value for key, value in row.items() if key in table[0]}
            return Sample("", settings, lambda name: math.log10(row[name]) if row[name] > 0 else math.nan)

        return [sample(row) for row in self._frame.to_dict("records")]

    def evidence(self, folder: Path) -> Exhibits:
        """Also saves the figure and its CSV in `folder`."""
        scan_report.figure(self._frame).save(folder / "scan", formats=("png", "csv"))
        table = scan_report.table(self._frame)
        sections = ["## Figure", "![scan](scan.png)", "## Table", f"{table.title}.", markdown_table(table)]
        configs = self._configs
        conditions = {
            key: listed(getattr(config, key) for config in configs)
            for key in ("size", "width", "depth", "init", "lr", "batch_size", "seq_len", "seed")
        }
        conditions["data_hash"] = load_corpus(configs[0]).data_hash
        conditions["code_hash"] = listed(map(code_hash, configs))
        environment = machine.describe(machine.choose_device(configs[0]), ranks=1)
        conditions |= {key: str(environment[key]) for key in ("hardware", "python", "torch")}
        return Exhibits(conditions, sections)

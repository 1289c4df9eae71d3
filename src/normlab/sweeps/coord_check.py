"""Train many configurations for a few steps, for the coordinate check."""

import math
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

import pandas as pd

from normlab.comparisons.coord_check import AXES, Series, series_of
from normlab.config import Config
from normlab.config.overrides import key_of
from normlab.errors import Refused
from normlab.runs.labels import ALTERED
from normlab.runs.private import shareable_settings
from normlab.sweeps.pool import map_configs
from normlab.sweeps.run import differing_settings
from normlab.sweeps.slots import slots
from normlab.sweeps.worker import find_hardware
from normlab.trainer.limits import BYTE_VOCABULARY, check_memory


def coord_check(
    configs: Sequence[Config], notify: Callable[[str], None], progress: Callable[[int], None]
) -> list[Series]:
    keys = [key for key in differing_settings(list(configs)) if key != "seed"]
    if not set(keys) & set(AXES):
        raise Refused("Give several widths or depths, such as width=32,64,128,256 or depth=2,8,32.")
    # Before the smaller models are trained in vain. Each worker asks again, knowing its text and its device.
    on_gpu = slots(configs[0], find_hardware(configs[0]))[0].gpu is not None
    for config in configs:
        check_memory(config, BYTE_VOCABULARY, math.inf if on_gpu else None, lambda line: None)
    rows, refusals = [], []
    with closing(map_configs(_measure, at_one_rate(configs), notify)) as results:
        for done, (index, result) in enumerate(results, 1):
            if isinstance(result, Refused):
                refusals.append(str(result))
            else:
                settings = shareable_settings(configs[index].flat())
                rows += [{"order": index} | {key: settings.get(key) for key in keys} | row for row in result]
            progress(done)
    keys += [ALTERED] * any(row[ALTERED] for row in rows)
    found = series_of(pd.DataFrame(rows).sort_values(["order", "step"]), keys) if rows else []
    if not found:
        raise Refused("\n".join(["No method could be built at two sizes.", *dict.fromkeys(refusals)]))
    for reason in refusals:
        notify(f"Skipped: {reason}")
    return found


def at_one_rate(configs: Sequence[Config]) -> list[Config]:
    """The question is whether one rate suits every width, so a default rate is that of the narrowest model."""

    def series(config: Config) -> frozenset[str]:
        return frozenset(one for one in config.overrides if key_of(one) not in AXES)

    rates = {series(config): config.lr for config in sorted(configs, key=lambda config: -config.width)}
    return [config.model_copy(update={"lr": rates[series(config)]}) for config in configs]


def _measure(config: Config, threads: int, notify: Callable[[str], None]) -> list[dict[str, Any]] | Refused:
    # Imported here, as a process that only hands out the work has no use for torch.
    from normlab.trainer.coordinates import measure

    return measure(config, threads, notify)

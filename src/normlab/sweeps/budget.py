"""`--plan`: what each run of a grid would take, found without training or allocating its model."""

from normlab.comparisons.factors import label
from normlab.config import Config, meaning_of
from normlab.data.load import vocab_size_of
from normlab.report.tables import TextTable
from normlab.sweeps.grid import Grid
from normlab.trainer.counting import Cost, cost
from normlab.trainer.limits import memory_of_one_process


def budget_table(grid: Grid) -> TextTable:
    costs: dict[str, Cost] = {}
    rows, tokens, flops = [], [], []
    for config in grid.configs:
        if (shape := _shape(config)) not in costs:
            costs[shape] = cost(config, vocab_size_of(config))
        size, per_token = costs[shape]
        tokens.append(config.steps * config.batch_size * config.seq_len)
        flops.append(per_token and per_token * tokens[-1])
        name = label(config.flat(), grid.swept) or f"size={config.size}"
        memory = f"{memory_of_one_process(config, size) / 1e9:,.2f} GB"
        rows.append(
            [name, f"{size.parameters:,}", f"{config.steps:,}", f"{tokens[-1]:,}", _flops(flops[-1:]), memory]
        )
    if len(rows) > 1:
        rows.append([f"all {len(rows):,} runs", "", "", f"{sum(tokens):,}", _flops(flops), ""])
    title = (
        "Nothing is trained. FLOPs are those of forward and backward, and memory is estimated for one process"
    )
    if grid.experiment and grid.experiment.study:
        title += ". A study adds runs of its own to tune its rates"
    return TextTable(title, ["run", "parameters", "steps", "tokens", "FLOPs", "memory"], rows)


def _shape(config: Config) -> str:
    return repr([value for key, value in config.flat().items() if meaning_of(key).fixed and key != "seed"])


def _flops(amounts: list[float | None]) -> str:
    return "-" if None in amounts else f"{sum(filter(None, amounts)):.3e}"

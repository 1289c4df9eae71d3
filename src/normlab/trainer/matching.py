"""`match=`: the FFN's width at which a model has its baseline's parameters or FLOPs."""

from normlab.config import Config
from normlab.config.compose import compose
from normlab.config.parse import single_values
from normlab.data.load import vocab_size_of
from normlab.errors import Refused
from normlab.trainer.counting import cost

# The baseline takes these from the recipe, and all else from the run.
_DESIGN = ("norm", "placement", "shortcut", "attention", "ffn", "activation")


def matched(config: Config) -> Config:
    asked = single_values(config.overrides)
    plain = {key: value for key, value in asked.items() if key.partition(".")[0] not in _DESIGN}
    if plain == asked:
        return config
    vocab_size = vocab_size_of(config)

    def with_width(hidden: int) -> Config:
        return compose(asked | {"ffn_mult": hidden / config.width}, collapse=True)

    def amount(model: Config) -> float:
        counted = cost(model, vocab_size)
        if (found := counted.size.parameters if config.match == "parameters" else counted.flops) is None:
            raise Refused("match=flops cannot count an attention or an FFN that has its own forward().")
        return found

    wanted, narrowest = amount(compose(plain, collapse=True)), amount(with_width(1))
    per_unit = amount(with_width(2)) - narrowest
    if not per_unit or (hidden := 1 + round((wanted - narrowest) / per_unit)) < 1:
        raise Refused(
            f"match={config.match} cannot be met: no width of the FFN gives the baseline's {wanted:,.0f}."
        )
    return with_width(hidden).model_copy(update={"overrides": config.overrides, "notes": config.notes})

"""Rules on what the layers compute: token_collapse, attention_collapse, logit_growth, and idle layers or experts."""

from collections.abc import Iterator

import numpy as np

from normlab.judge.formatting import figure, name_layers
from normlab.judge.record import Floats, Record
from normlab.judge.symptoms import Onset, Symptom, onset

# Healthy runs keep the first layer's gradient within a few times of the last one's.
STARVED = 10.0
_FEWEST_TOKENS, _NEARLY_ALL, _MOST_LOADS = 4, 0.9, 32


def token_collapse(record: Record) -> Iterator[Symptom]:
    steps, similarity = record.grid("token_similarity")
    limit = record.limits.token_similarity
    if (found := onset(steps, similarity > limit, record.limits.patience)) and not _is_harmless(
        record, found
    ):
        evidence = (
            f"The tokens of a sequence become alike: their similarity reaches {similarity[found.state].max():.4f} "
            f"(the threshold is {limit:g}). {found.course()}"
        )
        yield found.symptom("token_collapse", evidence)


def _is_harmless(record: Record, found: Onset) -> bool:
    """Alike tokens ruin a run by cutting off the lower layers' gradient. With that gradient, they can part again."""
    start, end = found.steps[[found.row, found.last_row]]
    steps, norms = record.grid("grad_norm", after=int(start) - 1)
    norms, gap = norms[steps <= end], record.gap()
    if found.state[-1].any() or not len(norms) or gap is None or gap > -record.limits.margin / 2:
        return False
    return bool(np.median(norms[:, 0] / norms[:, -1]) > 1 / STARVED)


def attention_collapse(record: Record) -> Iterator[Symptom]:
    steps, entropy = record.grid("attn_entropy")
    if found := onset(steps, entropy < record.limits.attention_entropy, record.limits.patience):
        least = figure(entropy[found.state].min())
        evidence = (
            f"Attention concentrates on single keys: its relative entropy falls to {least} (the threshold is "
            f"{record.limits.attention_entropy:g}). {found.course()}"
        )
        yield found.symptom("attention_collapse", evidence)


def logit_growth(record: Record) -> Iterator[Symptom]:
    """Attention logits and output logits, the two instabilities of Wortsman et al. 2023, arXiv:2309.14322."""
    steps, logits = record.grid("attn_max_logit")
    if found := onset(steps, np.isfinite(logits) & (logits > record.limits.attention_logit)):
        evidence = (
            f"Attention logits grow to {figure(logits[found.state].max())} (the threshold is "
            f"{record.limits.attention_logit:g}). {found.course()}"
        )
        yield found.symptom("logit_growth", evidence)
    steps, log_z = record.series("log_z")
    drifted = np.isfinite(log_z) & (np.abs(log_z - log_z[:1]) > record.limits.log_z_drift)
    if found := onset(steps, drifted[:, None], record.limits.patience):
        end = figure(log_z[found.last_row])
        evidence = f"The output logits drift: their mean ln Z moves from {figure(log_z[0])} to {end}."
        yield found.symptom("logit_growth", evidence, [])


def idle_layers(record: Record) -> Iterator[Symptom]:
    """Layers that end the run doing next to nothing. At the start many are meant to."""
    steps, angles = record.grid("angular_distance")
    if not len(steps) or steps[-1] < record.limits.min_steps:
        return
    still = np.logical_and.accumulate(angles[::-1] < record.limits.idle_angle)[::-1]
    # Where every layer takes small steps, as in a very deep or a gated stack, none stands out as idle.
    # The busiest layer would be no yardstick: the first and the last are far busier than the rest.
    known = angles[-1][np.isfinite(angles[-1])]
    usual = known.sum() / max(len(known), 1)
    idle = still[-1] & (angles[-1] * record.limits.jump < usual)
    costs = _highest_drop_costs(record, len(idle))
    tried, cheap = ~np.isnan(costs), costs < record.limits.idle_loss
    # A layer that was not dropped must be stiller than every one that was dropped and may have been missed.
    stillest_missed = angles[-1][idle & tried & ~cheap].min(initial=np.inf)
    idle &= np.where(tried, cheap, angles[-1] < stillest_missed)
    if found := onset(steps, still & idle):
        evidence = (
            f"At step {steps[-1]} the angular distance is at most {figure(angles[-1][idle].max())} in "
            f"{name_layers(found.layers)}, against a mean of {figure(usual)} over all layers."
        )
        if (idle & tried).any():
            most = costs[idle & tried].max(initial=0)
            evidence += f" Dropping one costs at most {most:.4f} nats, two standard errors included."
        yield found.symptom("idle_layers", evidence)


def router_collapse(record: Record) -> Iterator[Symptom]:
    """Idle experts get no gradient, while the loss may still fall. One busy expert alone is common."""
    (steps, idle), (_, busiest) = record.grid("experts_idle"), record.grid("expert_load_max")
    loads = record.run.summary.get("expert_loads", {})
    experts = record.setting("ffn.experts") or max(map(len, loads.values()), default=0)
    top_k = record.setting("ffn.top_k") or record.run.summary.get("top_k")
    if not (len(steps) and experts and top_k) or idle.shape != busiest.shape:
        return
    # Among few tokens, experts are idle by chance.
    if any(sum(counts) < _FEWEST_TOKENS * experts for counts in loads.values()):
        return
    # Among many tokens, a few strays reach every expert even after a collapse. The scores still show it.
    entropy = record.grid("router_entropy")[1]
    is_narrow = entropy.shape == idle.shape and np.exp(entropy) < min(top_k + 1, experts / 2)
    has_nearly_all = busiest > _NEARLY_ALL * experts / top_k
    state = (idle >= experts / 2) | (has_nearly_all & ((idle >= experts / 4) | is_narrow))
    at_the_end = state[steps > min(record.last - record.window, steps[-1] - 1)].mean(0) > 0.5
    if found := onset(steps, state & at_the_end, record.limits.patience):
        layer = max(found.layers, key=np.nan_to_num(idle[-1]).__getitem__)
        evidence = (
            f"At step {steps[-1]}, {idle[-1, layer]:.0f} of the {experts:g} experts of layer {layer} get no token, "
            f"and the busiest has {figure(busiest[-1, layer])} times the mean load."
        )
        if record.is_whole and 0 < len(counts := loads.get(str(layer), [])) <= _MOST_LOADS:
            evidence += f" The loads are {', '.join(map(str, counts))}."
        yield found.symptom("router_collapse", f"{evidence} {found.course()}")


def _highest_drop_costs(record: Record, depth: int) -> Floats:
    """What dropping each layer may cost, given the noise of the sample; NaN for a layer that was not dropped."""
    steps, costs = record.grid("drop_loss_delta")
    if not len(steps):
        return np.full(depth, np.nan)
    _, errors = record.grid("drop_loss_error", after=int(steps[-1]) - 1)
    if not np.isfinite(errors).any():
        # Too few targets, or a release that kept no errors: the cost could be anything.
        return np.full(depth, np.inf)
    with np.errstate(invalid="ignore"):
        return np.asarray(costs[-1] + 2 * errors[0], np.float64)

_target_: normlab.model.norms.prepbn.PRepBN
init: vision  # vision: from LayerNorm, with eta and BatchNorm's gain at 1; llama: from RMSNorm, both at 0
hold: 0.0     # share of the run with lambda = 1
fade: 0.5     # share of the run over which lambda then falls to 0
eps: 1e-5
momentum: 0.1   # a batch's weight in the running statistics
about:
  label: PRepBN
  formula: lambda * LN(x) + (1 - lambda) * (BN(x) + eta * x), lambda falling from 1 to 0
  origin: Guo et al. 2024 (SLAB), arXiv:2405.11582
  batch_statistics: true
  prescribes:
    # The paper's models start from std 0.02. Since eta * x is unbounded, Xavier's larger weights blow up.
    init: normal
  limits:
    init: {choices: [llama, vision]}
    hold: {min: 0, max: 1}
    fade: {above: 0, max: 1}
    eps: {above: 0}
    momentum: {above: 0, max: 1}

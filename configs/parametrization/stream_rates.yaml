_target_: normlab.model.parametrizations.stream_rates.StreamRates
base_depth: 2
full_rate_depth: 48
sum_depth: 6
about:
  label: Stream rates
  formula: >-
    no multiplier, and no rate above lr. If the residual stream passes through norms, those take
    lr * base_depth / N, and the rest of the blocks lr * sqrt(full_rate_depth / N). If it is a plain sum,
    the blocks' output matrices and biases take lr * sum_depth / N
  origin: derived for normlab; see docs/parametrizations.md
  any_optimizer: true
  any_model: true
  limits:
    base_depth: {min: 1, whole: true}
    full_rate_depth: {min: 1, whole: true}
    sum_depth: {min: 1, whole: true}

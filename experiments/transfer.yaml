study:
  question: Does the best rate hold across depth under CompleteP, and across width under µP?
  design: >
    Causal Pre-LN under AdamW with Xavier init, for 200 steps. The smallest model, width 32 and depth 2, is the
    base of both parametrisations. One seed tries five rates, each twice the last, so the best rate is known to
    a factor of 2 at most; the table's losses are from another seed. This set-up was chosen after pilots at 2 and
    16 layers. In one with every initial std at 0.02, the embeddings' too, CompleteP's best rate did not hold.
    The papers (arXiv:2505.01618 and 2203.03466) train far wider models on far more text.
  tune: {rates: [2.5e-3, 5e-3, 1e-2, 2e-2, 4e-2]}
  claims:
    - claim: CompleteP holds the best rate from depth 2 to 96, where the standard model's moves
      paper: Dey et al. 2025 (CompleteP)
      expected: From 2 to 128 layers the best rate stays the same under CompleteP, and drifts in the standard model.
      refuted_if: its best rate moves by more than a factor of 2, or the standard model's does not.
      checks:
        - label: CompleteP's best rate, depth 96 minus 2
          measure: best_rate
          part: depth
          of: {parametrization: completep, depth: 96}
          minus: {depth: 2}
          above: -1.5
          below: 1.5
        - label: The standard model's best rate, depth 96 minus 2
          measure: best_rate
          part: depth
          of: {parametrization: standard, depth: 96}
          minus: {depth: 2}
          below: -1.5
    - claim: µP holds the best rate from width 32 to 256, where the standard model's moves
      paper: Yang et al. 2022 (µP)
      expected: As the width grows, the best rate stays the same under µP, and falls in the standard model.
      refuted_if: its best rate moves by more than a factor of 2, or the standard model's does not.
      checks:
        - label: µP's best rate, width 256 minus 32
          measure: best_rate
          part: width
          of: {parametrization: mup, width: 256}
          minus: {width: 32}
          above: -1.5
          below: 1.5
        - label: The standard model's best rate, width 256 minus 32
          measure: best_rate
          part: width
          of: {parametrization: standard, width: 256}
          minus: {width: 32}
          below: -1.5
  figures:
    depth:
      kind: loss_against
      part: depth
      tuning: true
      options: {split: parametrization}
      caption: Final loss against the rate at each depth.
    width:
      kind: loss_against
      part: width
      tuning: true
      options: {split: parametrization}
      caption: Final loss against the rate at each width.

recipe: classic
objective: clm
bias: false
width: 32
depth: 2
steps: 200
seed: 1
parametrization.base_width: 32
probe.every: 200
probe.drop_layers: 0
eval.every: 1000
checkpoint.every: 0
parts:
  depth:
    grid: {parametrization: "standard,completep", depth: "2,96"}
  width:
    grid: {parametrization: "standard,mup", width: "32,256"}

study:
  question: When gradients explode, does clipping them save the run?
  design: >
    The model is a causal stack of 6 layers with no norm, so nothing else bounds its gradients. It trains for 150
    steps on eight seeds, with the gradients clipped at a norm of 1 or not clipped. With an init of std 0.02 the
    stack starts sound, and a high AdamW rate makes it explode. With Xavier init its gradients are too large
    from the first step. That case uses SGD with momentum, the kind of optimiser for which Pascanu et al. 2013
    (arXiv:1211.5063) proposed clipping, because Adam's step hardly depends on the gradient's size. The rates are not
    tuned: they are rates at which unclipped pilots exploded, on seeds that no verdict uses. At 0.03 only
    three of eight did.
  claims:
    - claim: Clipping tames exploding gradients (AdamW at a high rate, 0.04)
      comment: The clipped runs do not diverge, but at this rate they do not learn either.
      refuted_if: &refuted the clipped runs diverge too, or their gradients peak no lower.
      checks:
        - &premise
          {label: Unclipped runs diverged, premise: true, measure: diverged, part: adamw, of: {lr: 4e-2, clip: 0}, above: 0}
        - &saved {label: Clipped runs diverged, measure: diverged, part: adamw, of: {lr: 4e-2, clip: 1}, below: 1}
        - &peak
          label: Largest gradient, clipped over unclipped
          measure: peak_gradient
          part: adamw
          of: {lr: 4e-2, clip: 1}
          minus: {clip: 0}
          below: 0
    - claim: Clipping tames exploding gradients (AdamW at a very high rate, 0.1)
      comment: >
        The verdict depends on the optimiser. Adam divides by the gradient's size, so clipping cannot shorten a step
        that is too long because of the rate. Under SGD, below, it does.
      refuted_if: *refuted
      checks:
        - {<<: *premise, of: {lr: 0.1, clip: 0}}
        - {<<: *saved, of: {lr: 0.1, clip: 1}}
        - {<<: *peak, of: {lr: 0.1, clip: 1}}
    - claim: Clipping tames exploding gradients (SGD, from an init that is too large)
      comment: The clipped runs stay finite, but they do not get under the floor in these 150 steps.
      refuted_if: *refuted
      checks:
        - {<<: *premise, part: sgd, of: {clip: 0}}
        - {<<: *saved, part: sgd, of: {clip: 1}}
        - {<<: *peak, part: sgd, of: {clip: 1}}
  figures:
    adamw:
      kind: over_time
      part: adamw
      options: {column: grad_norm, split: lr}
      caption: The global gradient norm before clipping, under AdamW. A seed that has diverged keeps its last value in the median.
    sgd:
      kind: over_time
      part: sgd
      options: {column: grad_norm}
      caption: The same under SGD, with Xavier init.

recipe: classic
objective: clm
width: 32
norm: none
steps: 150
judge.margin: 0.1
probe: {every: 10, detail_every: 1000, drop_layers: 0}
eval.every: 1000
checkpoint.every: 0
logger: none
grid:
  clip: 0,1
  seed: range(11,19)
parts:
  adamw:
    init: normal
    grid: {lr: "4e-2,0.1"}
  sgd: {optimizer: sgd, lr: 0.1}

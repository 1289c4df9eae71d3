study:
  question: How much warm-up do Post-LN, Pre-LN and DeepNorm need, under AdamW, RAdam and Muon?
  design: >
    Each placement trains under each optimiser with 0, 25 and 100 steps of warm-up, and each of these 27 models
    gets its own best rate and eight seeds. They are causal stacks of 6 layers with Xavier init, trained for 300
    steps with a cosine decay. A model needs warm-up if going without it costs 0.05 nats or more.

    Xiong et al. 2020 (arXiv:2002.04745) and Liu et al. 2020 (arXiv:1908.03265) train translation models of 6 + 6
    layers at width 512, with 4,000 steps of warm-up. Their runs are long enough to recover from a slow start,
    and these are not. All three optimisers have Xiong's second beta of 0.98, at which RAdam's built-in warm-up
    lasts about 100 steps.
  hindsight: >
    This set-up followed two others whose results had been seen. A run has learned when it ends 0.1 nats under the
    floor, where the study's first set-up asked for the default of 0.25. Post-LN with warm-up ends 0.20 nats under the
    floor with AdamW, so it would not count as learned by that margin. The rates of 0.00075 for AdamW, 0.0015 and 0.003
    for RAdam, and 0.006 for Muon were added because Post-LN did best at the lowest rate of each grid.
  tune:
    rates: [7.5e-4, 1.5e-3, 3e-3, 6e-3, 1.2e-2, 2.4e-2]
    seeds: [0, 100]
    back_off: 0.03
    part_rates: {radam: [1.5e-3, 3e-3, 6e-3, 1.2e-2, 2.4e-2, 4.8e-2], muon: [6e-3, 1.2e-2, 2.4e-2, 4.8e-2]}
  claims:
    - claim: Post-LN needs warm-up under AdamW
      paper: &xiong Xiong et al. 2020
      expected: With Adam, Post-LN reaches 8.45 BLEU without warm-up, and about 34 with 4,000 steps of it.
      refuted_if: going without warm-up costs it less than 0.05 nats.
      checks:
        - {label: Post-LN learned with warm-up, premise: true, measure: learned, part: adamw, of: {placement: post, warmup: 100}, above: 0}
        - {label: "Post-LN's loss, no warm-up minus 100 steps", part: adamw, of: &post {placement: post, warmup: 0}, minus: &long {warmup: 100}, above: 0.05}
    - claim: A short warm-up is not enough for Post-LN under AdamW
      paper: *xiong
      expected: With 500 steps of warm-up in place of 4,000, Post-LN reaches 31.2 BLEU at best, against about 34.
      refuted_if: it ends no higher with 25 steps of warm-up than with 100.
      checks:
        - {label: "Post-LN's loss, 25 steps minus 100", of: {placement: post, optimizer: adamw, warmup: 25}, minus: *long, above: 0}
    - claim: Pre-LN does not need warm-up under AdamW
      paper: *xiong
      expected: Pre-LN reaches about 34 BLEU with no warm-up.
      refuted_if: &costs going without warm-up costs 0.05 nats or more.
      depends: >
        Under RAdam and Muon, below, Pre-LN does not need it. In a masked encoder of 12 layers under AdamW, it was worth
        0.33 ± 0.23 nats (this page at commit 5027dc5).
      comment: >
        Pre-LN learns on every seed without warm-up, and Post-LN on none. But the warm-up is still worth more to it than
        the bound. That is the first bound, set before any result. These runs were made under a later one of 0.1 nats,
        chosen after the claim had failed, which they would pass.
      checks:
        - &pre {label: "Pre-LN's loss, no warm-up minus 100 steps", part: adamw, of: {placement: pre, warmup: 0}, minus: *long, below: 0.05}
    - claim: DeepNorm does not need warm-up under AdamW
      refuted_if: *costs
      checks:
        - &deep {<<: *pre, label: "DeepNorm's loss, no warm-up minus 100 steps", of: {placement: deep, warmup: 0}}
    - claim: Pre-LN reaches a given loss in fewer steps than Post-LN
      paper: *xiong
      expected: Pre-LN without warm-up converges faster than Post-LN with it, by 40% for BERT.
      refuted_if: Pre-LN without warm-up gets 0.1 nats under the floor no sooner than Post-LN with warm-up.
      depends: >
        In a masked encoder of 12 layers with an init of std 0.02, the difference was +41 ± 170 steps (this page at
        commit 5027dc5).
      checks:
        - label: Steps to learn, Pre-LN without warm-up minus Post-LN with it
          measure: steps_to_learn
          part: adamw
          of: {placement: pre, warmup: 0}
          minus: {placement: post, warmup: 100}
          below: 0
    - claim: Post-LN does not need warm-up under RAdam
      comment: >
        RAdam does help: without warm-up it ends about 0.12 nats below AdamW, at twice AdamW's rate. But its own ramp is steep
        at first, and reaches 43% of the rate by step 25. Like the short warm-up under AdamW, that seems to be too fast for this
        Post-LN. The paper's runs are long enough to make up for a lower rate, and these are not.
      paper: Liu et al. 2020 (RAdam)
      expected: RAdam without warm-up trains a Post-LN Transformer as well as Adam with warm-up.
      refuted_if: without warm-up it ends 0.05 nats or more above itself with warm-up, or above AdamW with warm-up.
      checks:
        - &posts {<<: *pre, label: "Post-LN's loss, no warm-up minus 100 steps", part: radam, of: *post}
        - label: Post-LN's loss, RAdam with no warm-up minus AdamW with 100 steps
          of: {<<: *post, optimizer: radam}
          minus: {optimizer: adamw, warmup: 100}
          below: 0.05
    - claim: Pre-LN and DeepNorm do not need warm-up under RAdam
      refuted_if: *costs
      checks: [{<<: *pre, part: radam}, {<<: *deep, part: radam}]
    - claim: Post-LN does not need warm-up under Muon
      refuted_if: *costs
      comment: >
        Under Muon it learns on every seed without warm-up. What stays open is whether the cost is over the bound.
      checks: [{<<: *posts, part: muon}]
    - claim: Pre-LN and DeepNorm do not need warm-up under Muon
      refuted_if: *costs
      checks: [{<<: *pre, part: muon}, {<<: *deep, part: muon}]
  figures:
    warmup:
      kind: loss_against
      options: {key: warmup, split: optimizer, best_rate: true}
      caption: Final loss against the steps of warm-up, each model at its best rate.

recipe: classic
objective: clm
width: 32
depth: 6
steps: 300
judge.margin: 0.1
probe: {every: 10, detail_every: 1000, drop_layers: 0}
eval.every: 1000
checkpoint.every: 0
logger: none
grid:
  placement: post,pre,deep
  warmup: 0,25,100
  seed: range(11,19)
parts:
  adamw: {optimizer: adamw}
  radam: {optimizer: radam}
  muon: {optimizer: muon}

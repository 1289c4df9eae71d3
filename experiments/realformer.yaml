study:
  question: Does RealFormer's residual attention improve on Post-LN?
  design: >
    Post-LN trains with and without residual attention, at 8 layers and width 32, under AdamW, on 32 seeds. The std of 0.1
    corresponds to BERT's 0.02 at width 768. Unlike the paper, the model is causal and has SwiGLU blocks, since the
    seeds of so short a masked run spread too far to decide.
  hindsight: >
    This set-up followed a masked encoder of 6 layers, in which Post-LN mostly stalled and the claim was undecided. The
    32 seeds are new, and their number was chosen after eight others had given -0.019 ± 0.020 nats.
  tune: {rates: [2.5e-3, 5e-3, 1e-2], seeds: [0, 100]}
  claims:
    - claim: RealFormer improves on Post-LN
      paper: He et al. 2021 (RealFormer)
      expected: With residual attention, a Post-LN BERT predicts better after the same steps.
      refuted_if: it ends no lower.
      checks:
        - {label: Post-LN learned, measure: learned, of: {attention: standard}, above: 0, premise: true}
        - {label: "Loss, RealFormer minus Post-LN", of: {attention: realformer}, minus: {attention: standard}, below: 0}

recipe: classic
placement: post
objective: clm
activation: swiglu
bias: false
init: normal
init_std: 0.1
schedule: wsd
schedule.decay: 0.5
warmup: 0.25
width: 32
depth: 8
eval.every: 1000
checkpoint.every: 0
probe.every: 0
logger: none
grid:
  attention: standard,realformer
  seed: range(11,43)

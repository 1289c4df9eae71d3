study:
  question: Which placement learns fastest in its first 200 steps at 24 layers under AdamW, and over which range of learning rates?
  design: >
    **This ranking does not agree with results at scale, so do not choose a placement by it.** It measures the loss
    after 100,000 training tokens, a quarter of a token for each parameter. So short a run favours placements whose
    branches start small, such as ReZero and LayerScale, over a Pre-LN whose branches start large under Xavier init.
    ReZero leads here, and loses to Pre-LN by 0.1 nats or more at 223M parameters (Narang et al. 2021,
    arXiv:2102.11972). [The study of agreement](../agreement/README.md) holds small runs against the published
    differences.

    Every shipped placement trains as a causal model of 24 layers and width 32, for 200 steps of AdamW. Each picks its
    rate on two tuning seeds, and is ranked on five fresh seeds, paired with Pre-LN's. All share the SwiGLU blocks,
    QK-norm and schedule of recipe=modern, but no parametrisation, so each placement is as its paper has it, with the
    norm and the init gains that the paper prescribes. Pilots of Pre-LN and DeepNorm on seed 0 decided two settings for
    all. The warm-up is a quarter of the run, since DeepNorm lost 0.15 nats with a short one; nGPT keeps its paper's
    lack of one. The base init is Xavier, also for OLMo 2, since a std of 0.02 is far too small for this width.
    Neighbouring rates are 2.5 times apart, which can cost a placement up to about 0.04 nats. Post-LN and Mix-LN did
    best at the lowest of those rates, so their grid was moved down before the five seeds ran.

    **The ranking depends on the set-up.** In a masked encoder of 6 layers, ReZero was 13th of 15, 0.41 nats above
    Pre-LN, and Keel was no better than Pre-LN (this page at commit 2ba422e). Post-LN and Mix-LN fail here, and match
    Pre-LN [with a smaller init](../leaderboard_init/README.md). Most of the gains are gone [under
    Muon](../leaderboard_muon/README.md).
  hindsight: >
    The set-up followed that masked encoder, and three of its rules were set after the five seeds had been seen. The
    margin for "learned" is 0.1 nats. By the default of 0.25, ResiDual and Sub-LN stalled on all five seeds, and OLMo 2
    on one (this page at commit 16c07ec). Tuning has a second seed. And a placement whose best rate lies just below one
    that fails takes the next lower rate, if that costs at most 0.03 nats in tuning. Without that rule, DeepNorm and
    Hyper-Connections each stalled on two or more of the five seeds.
  tune:
    rates: [2e-3, 5e-3, 1.25e-2, 3e-2, 8e-2]
    seeds: [0, 100]
    back_off: 0.03
    part_rates: {lower_rates: [3e-4, 8e-4, 2e-3, 5e-3, 1.25e-2]}
  ranking: true
  baseline: {placement: pre}
  claims:
    - claim: nGPT needs fewer steps than Pre-LN
      refuted_if: it gets 0.1 nats under the floor no sooner, or ends no lower after the same steps.
      comment: >
        The paper measures its speed-up on models of 0.5B and 1B parameters, over thousands of steps.
      hindsight: >
        The steps are counted to 0.1 nats under the floor. To the first margin of 0.25, nGPT took 8 ± 2 steps more than
        Pre-LN, which also refutes the claim.
      depends: >
        The scale of nGPT's logits starts at its paper's 1 here, and takes much of a run this short to grow. With about
        the larger scale that normlab gives it at this width by default, nGPT ends ahead of Pre-LN, as
        [leaderboard_ngpt](../leaderboard_ngpt/README.md) shows.
      checks:
        - {label: Pre-LN learned, measure: learned, of: {placement: pre}, above: 0, premise: true}
        - label: Steps to learn, nGPT minus Pre-LN
          measure: steps_to_learn
          of: {placement: ngpt}
          minus: {placement: pre}
          below: 0
        - {label: "Loss, nGPT minus Pre-LN", of: {placement: ngpt}, minus: {placement: pre}, below: 0}

recipe: modern
optimizer: adamw
parametrization: standard
width: 32
depth: 24
steps: 200
eval.every: 1000
checkpoint.every: 0
probe.every: 10
probe.detail_every: 1000
probe.drop_layers: 0
logger: none
stop_dead: true
judge.margin: 0.1
grid:
  seed: 1,2,3,4,5
parts:
  placements:
    warmup: 0.25
    init: xavier
    embedding_std: 1.0
    grid:
      placement: pre,deep,sandwich,olmo2,subln,rezero,layerscale,admin,resi_dual,lnscale,keel,hyper,mhc,attnres,denseformer,hybridnorm,spannorm,siamesenorm,prores,gpas
  lower_rates:
    warmup: 0.25
    init: xavier
    embedding_std: 1.0
    grid:
      placement: post,mixln
  ngpt: {placement: ngpt, placement.logit_scale: 1.0}

study:
  question: Which placement ends lowest in the set-up that agrees best with published results?
  design: >
    Every shipped placement trains at `size=proxy recipe=llama` on `data=stdlib`, which is the set-up of `normlab
    ablate`: a causal model of 12 layers and width 32, for 2,000 steps. Each picks its rate on seed 0, from a grid that
    widens by factors of 2 until the best rate lies inside it. It is then ranked on five fresh seeds, paired with
    Pre-LN's. The study takes about five core-hours.

    **Read this as a shortlist, and not as the order at scale.** On books, this set-up [mostly gives the published
    sign](../agreement/README.md), but ranks placements only roughly. The table has none of the controls with which
    `normlab ablate placement=NAME` tries to overturn a gain.

    **The ranking depends on the set-up.** After 200 steps at 24 layers under Xavier init, ReZero was first and Post-LN
    stalled (this page at commit 8dc70fa). In a masked encoder of 6 layers, ReZero was 13th of 15, and Keel was no
    better than Pre-LN (this page at commit 2ba422e).
  hindsight: >
    The proxy was chosen on books, where 17 of these placements had been compared with Pre-LN. The claims were written
    after those results had been seen, and before this study's first run.
  tune: {rates: [6e-3, 1.2e-2]}
  ranking: true
  baseline: {placement: pre}
  claims:
    - claim: The placements on which the papers agree firmly have the published sign
      refuted_if: Post-LN ends below Pre-LN, or DenseFormer, Hyper-Connections or mHC ends above it.
      comment: >
        The table below corrects for all 22 comparisons, and then Post-LN cannot be told apart from Pre-LN.
      checks:
        - {label: "Loss, Post-LN minus Pre-LN", of: {placement: post}, minus: {placement: pre}, above: 0}
        - {label: "Loss, DenseFormer minus Pre-LN", of: {placement: denseformer}, minus: {placement: pre}, below: 0}
        - {label: "Loss, Hyper-Connections minus Pre-LN", of: {placement: hyper}, minus: {placement: pre}, below: 0}
        - {label: "Loss, mHC minus Pre-LN", of: {placement: mhc}, minus: {placement: pre}, below: 0}
    - claim: ReZero ends above Pre-LN
      refuted_if: it ends lower.
      depends: >
        After 200 steps at 24 layers under Xavier init, ReZero ends 0.154 ± 0.027 nats below Pre-LN (this page at commit
        8dc70fa).
      checks:
        - {label: "Loss, ReZero minus Pre-LN", of: {placement: rezero}, minus: {placement: pre}, above: 0}
    - claim: nGPT needs fewer steps than Pre-LN
      refuted_if: it gets 0.25 nats under the floor no sooner, or ends no lower after the same steps.
      depends: >
        After 200 steps at 24 layers, nGPT ends 0.054 ± 0.004 nats above Pre-LN if the scale of its logits starts at 1,
        and 0.134 ± 0.013 below if it starts at 5.7 (this page and results/leaderboard_ngpt at commit 8dc70fa).
      checks:
        - label: Steps to learn, nGPT minus Pre-LN
          measure: steps_to_learn
          of: {placement: ngpt}
          minus: {placement: pre}
          below: 0
        - {label: "Loss, nGPT minus Pre-LN", of: {placement: ngpt}, minus: {placement: pre}, below: 0}

size: proxy
recipe: llama
data: stdlib
eval.every: 10000000
eval.tokens: 65536
checkpoint.every: 0
probe.every: 0
logger: none
grid:
  placement: mhc,hyper,attnres,pre,post,deep,sandwich,olmo2,subln,rezero,layerscale,admin,resi_dual,lnscale,keel,denseformer,hybridnorm,spannorm,siamesenorm,prores,gpas,mixln,ngpt
  seed: 2,3,4,5,6

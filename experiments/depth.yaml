study:
  question: Which methods keep training as the stack gets deeper, and is Post-LN worth having when it is shallow?
  design: >
    The seven methods of DeepNet's depth table (arXiv:2203.00555) train at 6, 18, 50 and 100 layers, each at its
    own best rate. There are eight seeds at 6 and 18 layers, and three at 50 and 100. At 100 each method tries only two
    or three rates. As in the paper the
    models use Xavier init, Adam with betas 0.9 and 0.98, a long warm-up (here a third of the run), an inverse
    square root decay and no clipping. DS-Init is Post-LN with `init=ds_init`, and T-Fixup is
    `norm=none init=t_fixup`. A run has learned when it ends 0.1 nats under the bigram floor. Pre-LN and Post-LN
    also train at 6 layers for 2,000 steps, with Xavier init and with BERT's (std 0.02), on five seeds.

    The paper trains translation models of width 512, with that many layers in both the encoder and the decoder,
    for 100,000 steps, with dropout, and at one rate for every depth. Here the model is one causal stack of width
    32, trained for 300 steps in float32 without dropout.
  hindsight: >
    This set-up followed a masked encoder and a smaller version of itself, whose results had been seen. The runs of 100
    layers and of 2,000 steps were added then, and all seeds are new. A run has learned when it ends 0.1 nats under the
    floor, where the study's first set-up asked for the default of 0.25. The rate 0.016 was added at 50 and 100 layers
    and to the longer runs, because the best rate of Pre-LN or Post-LN was the highest one tried. It changed no choice.
  tune:
    rates: [2e-3, 4e-3, 8e-3, 1.6e-2]
    back_off: 0.03
    part_rates:
      ds_init_50: &three [2e-3, 4e-3, 8e-3]
      t_fixup_50: *three
      post_and_admin_100: &low [1e-3, 2e-3]
      ds_init_100: *low
      others_100: [4e-3, 8e-3, 1.6e-2]
      t_fixup_100: [2e-3, 4e-3]
  claims:
    - claim: Post-LN trains at 6 layers, and fails at 18, 50 and 100
      paper: &deepnet Wang et al. 2022 (DeepNet)
      expected: Post-LN reaches 28.1 BLEU at 6 layers, and diverges at 18, 50 and 100.
      refuted_if: &otherwise all its seeds do the opposite at one of these depths.
      comment: >
        At 18 layers and more, Post-LN learned at none of the rates tried. At 100 layers those are only two.
      depends: >
        It holds for Xavier init. With an init of std 0.05, SwiGLU and QK-norm, Post-LN learns at 24 layers and ends
        level with Pre-LN after 200 steps (results/leaderboard_init at commit 8dc70fa).
      checks:
        - {label: Learned at 6 layers, measure: learned, of: {placement: post, init: xavier, depth: 6, steps: 300}, above: 0}
        - {label: Learned at 18 layers, measure: learned, of: {placement: post, init: xavier, depth: 18}, below: 1}
        - {label: Learned at 50 layers, measure: learned, of: {placement: post, init: xavier, depth: 50}, below: 1}
        - {label: Learned at 100 layers, measure: learned, of: {placement: post, init: xavier, depth: 100}, below: 1}
    - claim: DS-Init trains at 6 layers, and fails at 18, 50 and 100
      paper: *deepnet
      expected: DS-Init reaches 27.9 BLEU at 6 layers, and diverges at 18, 50 and 100.
      refuted_if: *otherwise
      comment: >
        At 100 layers it ends just under the floor at the lowest rate, and misses the margin.
      depends: >
        The paper keeps one rate for every depth. In tuning, the highest rate at which DS-Init learned fell from 0.016
        at 6 layers to 0.008 at 18 and 0.004 at 50. So it does become less stable with depth, but later than in the
        paper.
      checks:
        - {label: Learned at 6 layers, measure: learned, of: {init: ds_init, depth: 6}, above: 0}
        - {label: Learned at 18 layers, measure: learned, of: {init: ds_init, depth: 18}, below: 1}
        - {label: Learned at 50 layers, measure: learned, of: {init: ds_init, depth: 50}, below: 1}
        - {label: Learned at 100 layers, measure: learned, of: {init: ds_init, depth: 100}, below: 1}
    - claim: ReZero trains at 6 layers, and fails at 18, 50 and 100
      comment: >
        ReZero has the lowest loss of all at 50 and 100 layers. The paper's ReZero failed in half precision, and these runs use
        float32. Half precision was not tried.
      paper: *deepnet
      expected: ReZero reaches 26.9 BLEU at 6 layers, and diverges at 18, 50 and 100, in half precision.
      refuted_if: *otherwise
      checks:
        - {label: Learned at 6 layers, measure: learned, of: {placement: rezero, depth: 6}, above: 0}
        - {label: Learned at 18 layers, measure: learned, of: {placement: rezero, depth: 18}, below: 1}
        - {label: Learned at 50 layers, measure: learned, of: {placement: rezero, depth: 50}, below: 1}
        - {label: Learned at 100 layers, measure: learned, of: {placement: rezero, depth: 100}, below: 1}
    - claim: Admin trains at 6 and 18 layers, and fails at 50 and 100
      paper: *deepnet
      expected: Admin reaches 27.9 BLEU at 6 layers and 28.8 at 18, and diverges at 50 and 100.
      refuted_if: *otherwise
      depends: >
        The paper keeps one rate for every depth. At 0.004, Admin's tuning runs follow the paper: they learn at 6 and 18
        layers, and stall at 50. Admin learns at 50 layers only at half of that rate. It then ends 0.23 nats under the
        floor, which passes this study's margin and not the default one.
      checks:
        - {label: Learned at 6 layers, measure: learned, of: {placement: admin, depth: 6}, above: 0}
        - {label: Learned at 18 layers, measure: learned, of: {placement: admin, depth: 18}, above: 0}
        - {label: Learned at 50 layers, measure: learned, of: {placement: admin, depth: 50}, below: 1}
        - {label: Learned at 100 layers, measure: learned, of: {placement: admin, depth: 100}, below: 1}
    - claim: T-Fixup trains at 6, 18 and 50 layers, and fails at 100
      comment: >
        T-Fixup gets worse with depth, but still learns at 100 layers. These runs are over 300 times shorter and 16 times
        narrower than the paper's, so they cannot show a divergence that comes late or only in a wide model. The cause was not isolated.
      paper: *deepnet
      expected: T-Fixup reaches 27.5, 28.4 and 27.9 BLEU at 6, 18 and 50 layers, and diverges at 100.
      refuted_if: *otherwise
      checks:
        - {label: Learned at 6 layers, measure: learned, of: {init: t_fixup, depth: 6}, above: 0}
        - {label: Learned at 18 layers, measure: learned, of: {init: t_fixup, depth: 18}, above: 0}
        - {label: Learned at 50 layers, measure: learned, of: {init: t_fixup, depth: 50}, above: 0}
        - {label: Learned at 100 layers, measure: learned, of: {init: t_fixup, depth: 100}, below: 1}
    - claim: Pre-LN trains at 6, 18, 50 and 100 layers
      paper: *deepnet
      expected: Pre-LN reaches 27.0, 28.1, 28.0 and 27.4 BLEU at these depths.
      refuted_if: *otherwise
      checks:
        - {label: Learned at 6 layers, measure: learned, of: {placement: pre, init: xavier, depth: 6, steps: 300}, above: 0}
        - {label: Learned at 18 layers, measure: learned, of: {placement: pre, init: xavier, depth: 18}, above: 0}
        - {label: Learned at 50 layers, measure: learned, of: {placement: pre, init: xavier, depth: 50}, above: 0}
        - {label: Learned at 100 layers, measure: learned, of: {placement: pre, init: xavier, depth: 100}, above: 0}
    - claim: DeepNorm trains at 6, 18, 50 and 100 layers
      paper: *deepnet
      expected: DeepNorm reaches 27.8, 28.8, 29.0 and 28.9 BLEU at these depths.
      refuted_if: *otherwise
      comment: >
        DeepNorm learned on every seed at every depth. At 100 layers it did so only at the lowest rate tried.
      checks:
        - {label: Learned at 6 layers, measure: learned, of: {placement: deep, depth: 6}, above: 0}
        - {label: Learned at 18 layers, measure: learned, of: {placement: deep, depth: 18}, above: 0}
        - {label: Learned at 50 layers, measure: learned, of: {placement: deep, depth: 50}, above: 0}
        - {label: Learned at 100 layers, measure: learned, of: {placement: deep, depth: 100}, above: 0}
    - claim: DeepNorm ends better than Pre-LN at 18, 50 and 100 layers
      paper: *deepnet
      expected: DeepNorm is 0.7, 1.0 and 1.5 BLEU ahead of Pre-LN at these depths.
      refuted_if: its loss is no lower than Pre-LN's at one of them.
      depends: >
        With SwiGLU and QK-norm, DeepNorm ends 0.095 ± 0.037 nats above Pre-LN at 24 layers after 200 steps
        (results/leaderboard at commit 8dc70fa). It also ends above it [at the proxy](../agreement/README.md).
      checks:
        - &ahead {label: "Loss at 18 layers, DeepNorm minus Pre-LN", of: {placement: deep, depth: 18}, minus: {placement: pre, init: xavier}, below: 0}
        - {<<: *ahead, label: "Loss at 50 layers, DeepNorm minus Pre-LN", of: {placement: deep, depth: 50}}
        - {<<: *ahead, label: "Loss at 100 layers, DeepNorm minus Pre-LN", of: {placement: deep, depth: 100}}
    - claim: Pre-LN is a safer choice than Post-LN for a deep stack
      refuted_if: at 18 layers Post-LN learns on as many seeds as Pre-LN, or ends no worse.
      depends: >
        It holds for Xavier init. With an init of std 0.05, SwiGLU and QK-norm, Post-LN learns at 24 layers and ends
        level with Pre-LN after 200 steps (results/leaderboard_init at commit 8dc70fa).
      checks:
        - &premise {label: Post-LN learned at 6 layers, premise: true, measure: learned, part: placements, of: {placement: post, depth: 6}, above: 0}
        - {label: "Loss at 18 layers, Post-LN minus Pre-LN", part: placements, of: &post {placement: post, depth: 18}, minus: {placement: pre}, above: 0}
        - {label: "Learned at 18 layers, Pre-LN against Post-LN", measure: learned, part: placements, of: {placement: pre, depth: 18}, minus: *post, above: 0}
    - claim: DeepNorm rescues deep Post-LN
      refuted_if: at 18 layers DeepNorm fails to learn, or ends no lower than Post-LN.
      checks:
        - {label: Post-LN learned at 18 layers, premise: true, measure: learned, part: placements, of: *post, below: 1}
        - {label: "Loss at 18 layers, DeepNorm minus Post-LN", part: placements, of: {placement: deep, depth: 18}, minus: *post, below: 0}
        - {label: DeepNorm learned at 18 layers, measure: learned, part: placements, of: {placement: deep, depth: 18}, above: 0}
    - claim: A shallow Post-LN that trains ends better than Pre-LN (Xavier init, 300 steps)
      refuted_if: &no_lower at 6 layers its loss is no lower than Pre-LN's.
      checks:
        - *premise
        - &shallow {label: "Loss at 6 layers, Post-LN minus Pre-LN", part: placements, of: {placement: post, depth: 6}, minus: {placement: pre}, below: 0}
    - claim: A shallow Post-LN that trains ends better than Pre-LN (Xavier init, 2,000 steps)
      comment: >
        Post-LN's deficit shrinks from 0.2 nats after 300 steps to 0.06 after 2,000, and to 0.02 with the smaller init. The paper's
        runs are 50 times longer still, so its result may hold there.
      paper: *deepnet
      expected: Post-LN is 1.1 BLEU ahead of Pre-LN at 6 layers.
      refuted_if: *no_lower
      checks:
        - {<<: *premise, part: longer, of: &xavier {placement: post, init: xavier}}
        - {<<: *shallow, part: longer, of: *xavier}
    - claim: A shallow Post-LN that trains ends better than Pre-LN (init std 0.02, 2,000 steps)
      refuted_if: *no_lower
      checks:
        - {<<: *premise, part: longer, of: &bert {placement: post, init: normal}}
        - {<<: *shallow, part: longer, of: *bert}
  figures:
    depth:
      kind: loss_against
      where: {steps: 300}
      options: {key: depth, best_rate: true}
      caption: >-
        Final loss against depth, each method at its best rate. The first panel is DS-Init, and the second is T-Fixup,
        which is Pre-LN without its norms.
    gradients:
      kind: against_depth
      part: placements_50
      caption: Gradients at the last step of the 50-layer runs.

recipe: classic
objective: clm
width: 32
steps: 300
schedule: noam
warmup: 100
clip: 0
weight_decay: 1e-4
judge.margin: 0.1
stop_dead: true
probe: {every: 10, detail_every: 1000, drop_layers: 0}
eval.every: 1000
checkpoint.every: 0
logger: none
grid:
  depth: 6,18
  seed: range(11,19)
parts:
  placements:
    grid: &five {placement: "post,pre,deep,admin,rezero"}
  ds_init: &ds_init {placement: post, init: ds_init}
  t_fixup: &t_fixup {norm: none, init: t_fixup}
  placements_50: {depth: 50, grid: {<<: *five, seed: "11,12,13"}}
  ds_init_50: {<<: *ds_init, depth: 50, grid: {seed: "11,12,13"}}
  t_fixup_50: {<<: *t_fixup, depth: 50, grid: {seed: "11,12,13"}}
  post_and_admin_100: {depth: 100, grid: {placement: "post,admin", seed: "11,12,13"}}
  others_100: {depth: 100, grid: {placement: "pre,deep,rezero", seed: "11,12,13"}}
  ds_init_100: {<<: *ds_init, depth: 100, grid: {seed: "11,12,13"}}
  t_fixup_100: {<<: *t_fixup, depth: 100, grid: {seed: "11,12,13"}}
  longer:
    depth: 6
    steps: 2000
    warmup: 400
    grid: {placement: "post,pre", init: "xavier,normal", seed: "range(11,16)"}

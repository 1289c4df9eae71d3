study:
  question: Does every layer of a trained Pre-LN stack count, and does LayerNorm Scaling lift the curse of depth?
  design: >
    Pre-LN and LayerNorm Scaling train at 12 and 32 layers, each at its own best rate, on eight seeds. The set-up
    follows the smallest one of Sun et al. 2025 (arXiv:2502.05795): a causal model with RMSNorm, SwiGLU and no
    biases, trained by Adam with no weight decay and no clipping. The logit lens applies the model's own read-out
    to each layer's output, and layer drop skips one layer at a time. Both use 4,096 tokens of validation text.

    The paper's model has width 768 and trains for 20,000 steps, where this one has width 32 and trains for 500.
    Its init of std 0.02 becomes 0.1 here, which gives each matrix the same gain at this width. The paper
    reports the variance of a layer's output. This study reports the RMS, so a factor of 7 there is 2.6 here.
  hindsight: >
    This set-up followed a masked encoder and a shorter run of 12 layers, whose results had been seen. The 32 layers
    were added then, and all seeds are new. A run has learned when it ends 0.1 nats under the floor, where the study's
    first set-up asked for the default of 0.25.
  tune: {rates: [2.5e-3, 5e-3, 1e-2, 2e-2], seeds: [0, 100]}
  claims:
    - claim: Training makes the output of Pre-LN's deep layers grow
      paper: &curse Sun et al. 2025 (Curse of Depth)
      expected: In Pre-LN the output variance grows with the layer and with training, up to 175 in the last layers.
      refuted_if: training does not double the RMS of the last layer's output.
      checks:
        - {label: "Last layer's RMS at 32 layers, last step over first", measure: change.stream_rms.last, of: &pre {placement: pre, depth: 32}, above: 0.3}
    - claim: LayerNorm Scaling curbs that growth
      comment: >
        It clearly lowers the variance, by about half, which is where the bound lies. Its best rate is twice Pre-LN's, and
        its first layer's output is then twice as large. The figure shows that the growth from layer to layer is far smaller.
      paper: *curse
      expected: With LayerNorm Scaling the variance of the last layers stays under 25, seven times less than in Pre-LN.
      refuted_if: it does not even halve the last layer's variance, which is 0.15 decades of RMS.
      depends: >
        At 12 layers and 200 steps the ratio was -0.32 ± 0.07 decades, which supports the claim (this page at commit
        fdd02bb).
      checks:
        - label: Last layer's RMS at 32 layers, LayerNorm Scaling over Pre-LN
          measure: final.stream_rms.last
          of: {placement: lnscale, depth: 32}
          minus: {placement: pre}
          below: -0.15
    - claim: LayerNorm Scaling ends better than Pre-LN
      paper: *curse
      expected: At 130M parameters the perplexity falls from 26.73 to 25.76, which is 0.037 nats.
      refuted_if: its loss is no lower at one of the two depths.
      depends: >
        At `size=proxy recipe=llama`, with 12 layers and 2,000 steps on books, it ends 0.018 ± 0.008 nats above Pre-LN
        ([the study of agreement](../agreement/README.md)).
      checks:
        - {label: "Loss at 12 layers, LayerNorm Scaling minus Pre-LN", of: {placement: lnscale, depth: 12}, minus: {placement: pre}, below: 0}
        - {label: "Loss at 32 layers, LayerNorm Scaling minus Pre-LN", of: {placement: lnscale, depth: 32}, minus: {placement: pre}, below: 0}
    - claim: The deep layers of Pre-LN do little (32 layers)
      comment: >
        The claim misses its bound narrowly, and the rest agrees with the paper. Dropping the first layer costs more than
        2 nats, and 32 layers of Pre-LN end worse than 12. The cost of a deep layer falls as the stack gets deeper.
      paper: *curse
      expected: Dropping a deep Pre-LN layer costs little, and dropping an early one costs much.
      refuted_if: &costly dropping a typical layer of the deeper half costs 0.01 nats, or as much as one of the shallower half.
      depends: >
        In a masked encoder of 24 layers, dropping a deep layer cost 0.003 ± 0.003 nats, which is inside the bound (this
        page at commit 93d44a8).
      checks:
        - &learned {label: Pre-LN learned, premise: true, measure: learned, of: *pre, above: 0}
        - &drop {label: Cost of dropping a deep layer, measure: deep_drop, of: *pre, below: 0.01}
        - &less {label: That cost minus a shallow layer's, measure: deep_minus_shallow_drop, of: *pre, below: 0}
    - claim: The deep layers of Pre-LN do little (12 layers)
      refuted_if: *costly
      checks:
        - {<<: *learned, of: &twelve {placement: pre, depth: 12}}
        - {<<: *drop, of: *twelve}
        - {<<: *less, of: *twelve}
    - claim: Each layer of Pre-LN refines the prediction
      refuted_if: a tenth or more of the layers fail to lower the logit lens's loss.
      checks:
        - *learned
        - {label: Layers that lower the loss (of 12), measure: lens_falls, of: *twelve, above: 0.9}
        - {label: Layers that lower the loss (of 32), measure: lens_falls, of: *pre, above: 0.9}
  figures:
    layers:
      kind: against_depth
      where: {depth: 32}
      options: {columns: [stream_rms, lens_loss, drop_loss_delta, angular_distance]}
      caption: Each layer of the 32-layer models at the last step. Lines are the median over the seeds, and bands their range.

recipe: classic
objective: clm
width: 32
steps: 500
norm: rmsnorm
activation: swiglu
bias: false
init: normal
init_std: 0.1
embedding_std: 0.1
clip: 0
weight_decay: 0
judge.margin: 0.1
probe: {every: 10, detail_every: 1000, tokens: 4096}
eval.every: 1000
checkpoint.every: 0
logger: none
grid:
  placement: pre,lnscale
  depth: 12,32
  seed: range(21,29)

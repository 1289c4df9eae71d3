study:
  question: >
    Does every layer of a trained stack improve the prediction, and how much do the deep ones matter?
  design: >
    Pre-LN and DeepNorm at 24 layers with Xavier init and the default rate. The logit lens applies the model's
    own read-out to each layer's output; layer drop skips one layer at a time. Both use 4,096 tokens of
    validation text.
  claims:
    - claim: Each layer refines the prediction
      refuted_if: a tenth or more of the layers fail to lower the logit lens's loss.
      checks:
        - label: Layers that lower the loss, Pre-LN
          measure: lens_falls
          of: {placement: pre}
          above: 0.9
        - label: Layers that lower the loss, DeepNorm
          measure: lens_falls
          of: {placement: deep}
          above: 0.9
    - claim: The deep layers of Pre-LN do little
      refuted_if: dropping a typical layer of the deeper half costs 0.01 nats, or as much as one of the shallower half.
      checks:
        - label: Cost of dropping a deep layer
          measure: deep_drop
          of: {placement: pre}
          below: 0.01
        - label: That cost minus a shallow layer's
          measure: deep_minus_shallow_drop
          of: {placement: pre}
          below: 0
  figures:
    layers:
      kind: against_depth
      options: {columns: [lens_loss, drop_loss_delta, angular_distance]}
      caption: At the last step, the median over the seeds and their range.

size: tiny
eval.every: 1000
depth: 24
probe.tokens: 4096
grid:
  placement: pre,deep
  seed: 0,1,2

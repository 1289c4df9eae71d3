study:
  question: Do the published results about a model at initialisation hold?
  design: >
    Nothing is trained. Four placements are measured on their first batch at 6, 24 and 96 layers, on 16 seeds.
    The model is DeepNet's tiny one (width 64, an FFN of 128, two heads) with Xavier init. Over this 16-fold
    range of depths, a quantity that follows 1/sqrt(depth) changes by -0.60 decades, and one that follows the
    depth by +1.20. The logarithm of the number of sub-layers changes by +0.32. A change of less than 0.15
    decades, a factor of 1.4, counts as none.

    The papers (arXiv:2002.04745, 2203.00555 and 2004.08249) use translation models, where this is one masked
    encoder on bytes. DeepNet plots the update over its first steps, and this study takes the first step alone, to first
    order. Admin has the constant shortcut weight of its authors' later code, without a profiling pass.
  hindsight: >
    The number of seeds rose from 3 to 16 after three had left the first claim undecided.
  scan: true
  claims:
    - claim: At initialisation Pre-LN's last gradient falls as 1/sqrt(depth)
      paper: Xiong et al. 2020
      expected: The gradient of the last FFN matrix falls as 1/sqrt(depth) in Pre-LN.
      refuted_if: its change from 6 to 96 layers is more than 0.15 decades away from -0.60.
      checks:
        - label: Last FFN gradient, 96 layers over 6
          measure: last_ffn_out_grad_norm
          of: {placement: pre, depth: 96}
          minus: &shallow {depth: 6}
          above: -0.75
          below: -0.45
    - claim: Post-LN's last gradient does not fall with depth
      paper: Xiong et al. 2020
      expected: In Post-LN the same gradient stays near 1.6 from 6 to 14 layers.
      refuted_if: it falls by 0.15 decades or more from 6 to 96 layers.
      checks:
        - label: Last FFN gradient, 96 layers over 6
          measure: last_ffn_out_grad_norm
          of: {placement: post, depth: 96}
          minus: *shallow
          above: -0.15
    - claim: Post-LN's output change grows in proportion to the depth
      paper: Liu et al. 2020 (Admin)
      expected: When the weights are perturbed, the squared change of Post-LN's output is proportional to the depth.
      refuted_if: its growth from 6 to 96 layers is more than a factor of 2 away from 16-fold.
      comment: >
        The growth is clearly faster than logarithmic. What stays open is whether it is faster than linear, because
        deep Post-LN differs widely from seed to seed.
      hindsight: >
        The bounds were set after a pilot on two other seeds.
      checks:
        - label: Post-LN's output change, 96 layers over 6
          measure: output_change
          of: {placement: post, depth: 96}
          minus: *shallow
          above: 0.9
          below: 1.5
    - claim: The output change of Pre-LN and of Admin grows only with the logarithm of the depth
      paper: Liu et al. 2020 (Admin)
      expected: >
        For Pre-LN and Admin it grows with the logarithm of the depth, and ends about 14 times under Post-LN's at
        200 sub-layers.
      refuted_if: either one's growth from 6 to 96 layers is more than a factor of 2 away from 2.1-fold.
      hindsight: >
        The bounds were set after a pilot on two other seeds.
      checks:
        - label: Pre-LN's output change, 96 layers over 6
          measure: output_change
          of: {placement: pre, depth: 96}
          minus: *shallow
          above: 0.02
          below: 0.62
        - label: Admin's output change, 96 layers over 6
          measure: output_change
          of: {placement: admin, depth: 96}
          minus: *shallow
          above: 0.02
          below: 0.62
    - claim: DeepNorm's first SGD update does not grow with depth (the blocks' matrices)
      paper: Wang et al. 2022 (DeepNet)
      expected: The theory bounds the model update from one SGD step on the blocks' matrices, whatever the depth.
      refuted_if: it grows by 0.15 decades or more from 6 to 96 layers.
      checks:
        - label: Post-LN's update, 96 layers over 6
          premise: true
          measure: sgd_matrix_update
          of: {placement: post, depth: 96}
          minus: *shallow
          above: 0.15
        - label: DeepNorm's update, 96 layers over 6
          measure: sgd_matrix_update
          of: &deep {placement: deep, depth: 96}
          minus: *shallow
          below: 0.15
    - claim: DeepNorm's first SGD update does not grow with depth (all parameters)
      refuted_if: it grows by 0.15 decades or more from 6 to 96 layers.
      comment: >
        The paper's bound covers the matrices only. DeepNorm does not shrink the effect of the biases or of the
        norms' gains, so their share of the update grows with the number of layers.
      checks:
        - {label: "DeepNorm's update, 96 layers over 6", measure: sgd_update, of: *deep, minus: *shallow, below: 0.15}
    - claim: DeepNorm's first Adam update is much smaller than Post-LN's
      paper: Wang et al. 2022 (DeepNet)
      expected: Early in training with Adam, DeepNorm's model update is much smaller than Post-LN's, from 6 to 100 layers.
      refuted_if: it is a third of Post-LN's or more, at 6 layers or at 96.
      hindsight: >
        The bounds were set after a pilot on two other seeds.
      checks:
        - label: DeepNorm's update over Post-LN's, 6 layers
          measure: adam_update
          of: {placement: deep, depth: 6}
          minus: {placement: post}
          below: -0.48
        - label: DeepNorm's update over Post-LN's, 96 layers
          measure: adam_update
          of: *deep
          minus: {placement: post}
          below: -0.48
    - claim: DeepNorm's first Adam update does not grow with depth
      paper: Wang et al. 2022 (DeepNet)
      expected: Early in training with Adam, DeepNorm's model update is nearly constant from 6 to 100 layers.
      comment: >
        DeepNorm's constants are derived for SGD, where the claim above holds, because the gradients shrink with
        depth. Adam's step does not shrink with the gradient, so the matrices' update grows as sqrt(depth).
        It still grows far more slowly than Post-LN's, as the figure shows.
      refuted_if: it grows by 0.15 decades or more from 6 to 96 layers.
      hindsight: >
        The bounds were set after a pilot on two other seeds.
      checks:
        - {label: "All parameters, 96 layers over 6", measure: adam_update, of: *deep, minus: *shallow, below: 0.15}
        - label: The blocks' matrices alone, 96 layers over 6
          measure: adam_matrix_update
          of: *deep
          minus: *shallow
          below: 0.15

recipe: classic
size: tiny
ffn_mult: 2
grid:
  placement: pre,post,deep,admin
  depth: 6,24,96
  seed: range(1,17)

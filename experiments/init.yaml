study:
  question: Do the two best-known results about initialisation hold in a real encoder?
  design: >
    No training: three placements from 6 to 96 layers with Xavier init, measured on the first batch. Over this
    16-fold range, 1/sqrt(depth) is -0.60 decades, and 0.15 decades (a factor of 1.4) is allowed either way. Xiong et al. 2020
    (arXiv:2002.04745) bound the gradient of the last FFN matrix. DeepNet (arXiv:2203.00555) bounds the update
    that comes from the blocks' matrices, so a step of all parameters is tested apart.
  scan: true
  claims:
    - claim: At initialisation Pre-LN's last gradient falls as 1/sqrt(depth)
      refuted_if: from 6 to 96 layers it changes by more than 0.15 decades from -0.60.
      checks:
        - label: Last FFN gradient, 96 layers over 6
          measure: last_ffn_out_grad_norm
          of: {placement: pre, depth: 96}
          minus: {depth: 6}
          above: -0.75
          below: -0.45
    - claim: Post-LN's last gradient does not fall with depth
      refuted_if: from 6 to 96 layers it falls by 0.15 decades or more.
      checks:
        - label: Last FFN gradient, 96 layers over 6
          measure: last_ffn_out_grad_norm
          of: {placement: post, depth: 96}
          minus: {depth: 6}
          above: -0.15
    - claim: DeepNorm's first SGD update does not grow with depth (the blocks' matrices)
      refuted_if: from 6 to 96 layers it grows by 0.15 decades or more, or Post-LN's does not.
      checks:
        - label: DeepNorm's update, 96 layers over 6
          measure: sgd_matrix_update
          of: {placement: deep, depth: 96}
          minus: {depth: 6}
          below: 0.15
        - label: Post-LN's update, 96 layers over 6
          measure: sgd_matrix_update
          of: {placement: post, depth: 96}
          minus: {depth: 6}
          above: 0.15
    - claim: DeepNorm's first SGD update does not grow with depth (all parameters)
      refuted_if: from 6 to 96 layers it grows by 0.15 decades or more.
      checks:
        - label: DeepNorm's update, 96 layers over 6
          measure: sgd_update
          of: {placement: deep, depth: 96}
          minus: {depth: 6}
          below: 0.15

size: tiny
grid:
  placement: pre,post,deep
  depth: 6,12,24,48,96
  seed: 0,1,2

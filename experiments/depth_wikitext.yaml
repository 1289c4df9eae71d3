study:
  text: WikiText-2
  question: Does the depth study's main comparison hold on another text, and under another recipe?
  design: >
    Three placements train at 24 layers, each at its own best rate. Unlike the depth study, this one keeps the settings
    of recipe=classic: a masked encoder of width 64 with Xavier init, a short warm-up and clipping. TEXT is the
    validation file of WikiText-2 (Merity et al. 2016, arXiv:1609.07843; text by Wikipedia's contributors), which
    normlab splits again into training and validation documents.
  tune: {rates: [3e-4, 1e-3, 3e-3, 1e-2], seeds: [0, 10, 20]}
  claims:
    - claim: Pre-LN is a safer choice than Post-LN for a deep stack
      refuted_if: at 24 layers Post-LN learns on as many seeds as Pre-LN, or ends no worse.
      checks:
        - label: Loss at 24 layers, Post-LN minus Pre-LN
          of: {placement: post}
          minus: {placement: pre}
          above: 0
        - label: Learned at 24 layers, Pre-LN minus Post-LN
          measure: learned
          of: {placement: pre}
          minus: {placement: post}
          above: 0
    - claim: DeepNorm rescues deep Post-LN
      refuted_if: at 24 layers DeepNorm fails to learn, or ends no lower than Post-LN.
      checks:
        - label: Loss at 24 layers, DeepNorm minus Post-LN
          of: {placement: deep}
          minus: {placement: post}
          below: 0
        - label: DeepNorm learned at 24 layers
          measure: learned
          of: {placement: deep}
          above: 0
  figures:
    loss:
      kind: over_time
      options: {column: gap}
      caption: Training loss minus the floor.

recipe: classic
size: tiny
eval.every: 1000
data: local
depth: 24
grid:
  placement: pre,post,deep
  seed: 1,2,3

# Give data.path=TEXT, WikiText-2's validation text (Merity et al. 2016, arXiv:1609.07843).
extends: modern
study:
  text: WikiText-2
  question: Do more layers of the same width lower the loss on WikiText-2, a text on which nothing was tuned?
  design: >
    The models of the study on the built-in text, at width 32, on three seeds. No rate is searched for: every
    model takes the recipe's own, 0.02.
  tune: null
  figures:
    depth:
      kind: loss_against
      options: {key: depth}
      caption: Final loss against depth.
data: local
parts:
  pre_and_deep:
    grid: {depth: "2,6,24,96"}
  post:
    placement: post
    grid: {depth: "6,8,12,24"}

# Give data.path=TEXT, WikiText-2's validation text (Merity et al. 2016, arXiv:1609.07843).
extends: default
study:
  text: WikiText-2
  question: Do the commands that a new user types first teach what the literature does, on WikiText-2 too?
  figures:
    loss:
      kind: over_time
      part: depth_48
      options: {column: gap}
      caption: Training loss minus the floor at 48 layers.
data: local
# The probes leave the weights as they are, and no check here reads them.
probe.every: 0

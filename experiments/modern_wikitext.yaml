# Give data.path=TEXT, WikiText-2's validation text (Merity et al. 2016, arXiv:1609.07843).
extends: modern
study:
  question: Does depth pay under recipe=modern on WikiText-2, a text on which the recipe was not tuned?
data: local

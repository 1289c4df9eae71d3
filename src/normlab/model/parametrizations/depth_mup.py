"""Depth-muP: muP, with the branches and their rate divided by sqrt(m). Yang et al. 2023, arXiv:2310.02244."""

from normlab.model.parametrizations.completep import CompleteP


class DepthMuP(CompleteP):
    alpha = 0.5

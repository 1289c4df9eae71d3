"""A change that is none: Pre-LN with the entries of each initial matrix shuffled."""

import torch

from normlab.model.placements.pre import Pre


class Reseeded(Pre):
    def __init__(self, site):
        super().__init__(site)
        self.seed, self.shuffled = site.config.seed, False

    def project(self, weights):
        if not self.shuffled:
            generator = torch.Generator().manual_seed(self.seed)
            for _, matrix in weights:
                order = torch.randperm(matrix.numel(), generator=generator)
                matrix.copy_(matrix.flatten()[order].view_as(matrix))
        self.shuffled = True

import normlab


class QuietShare(normlab.Statistic):
    name = "quiet_share"
    definition = "Share of the entries of the block's output that are small beside its RMS."
    when = "forward"

    def __init__(self, below=0.1):
        self.below = below

    def measure(self, layers):
        outputs = [layer.output for layer in layers]
        return [(x.abs() < self.below * x.square().mean().sqrt()).float().mean() for x in outputs]

"""`normlab.Probe`: the probes on a model and a training loop that are not ours."""

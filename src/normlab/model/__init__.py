"""The encoder and its methods. Knows nothing of Hydra, training or torch.distributed."""

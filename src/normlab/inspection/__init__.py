"""Diagnose a trained model with a few passes, and no training."""

"""Measures a model layer by layer, on the device, without changing it."""

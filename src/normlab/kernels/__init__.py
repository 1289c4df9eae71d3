"""Fused CPU kernels for the norms, the two branches and whole blocks, each with its backward pass written out.

A narrow model spends half of a PyTorch step outside its matrix products. The PyTorch code in model/ is the
definition. Each module here subclasses one of its classes, and falls back on it wherever the kernel does not fit.
"""

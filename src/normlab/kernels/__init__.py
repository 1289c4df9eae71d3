"""Fused CPU kernels. A narrow model spends half of a PyTorch step outside its matrix products.

The PyTorch code in model/, or a user's own, is the definition. `swap.accelerate` has a module's `forward` traced into
a program of simple steps, which one C function runs forward and backward. What cannot be traced runs on PyTorch.
"""

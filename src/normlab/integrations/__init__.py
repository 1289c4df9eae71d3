"""Probe as a callback of other training frameworks. Each module needs its framework installed."""

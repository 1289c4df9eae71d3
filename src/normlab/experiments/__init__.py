"""Experiments that put a claim to the test: what would refute it, the verdict, and the write-up."""

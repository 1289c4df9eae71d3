"""One file per way of turning queries, keys and values into an output."""

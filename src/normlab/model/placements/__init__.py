"""One file per placement: how each branch reads and writes the stream."""

"""One file per rule for how multipliers, initial weights and rates follow width and depth."""

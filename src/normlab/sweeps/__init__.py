"""Many runs: worker processes, their share of the machine, and the frontier search."""

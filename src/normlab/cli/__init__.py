"""One file per command. The only package that knows Hydra and the command line."""

"""One run, from its configuration to its folder. `launch` needs no torch until there is training to do."""

"""One file per shortcut: how the stream and a branch are joined."""

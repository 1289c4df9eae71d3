"""Models that are not normlab's own: building them, and finding their layout."""

"""A fair trial of one change against its baseline."""

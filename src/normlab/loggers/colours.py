"""The colours of every heat map: in the loggers, on the page and in print."""

# Viridis (van der Walt and Smith, 2015) at nine even stops.
HEAT = ("#440154", "#472d7b", "#3b528b", "#2c728e", "#21918c", "#28ae80", "#5ec962", "#addc30", "#fde725")
NOT_FINITE = "#ff2d2d"

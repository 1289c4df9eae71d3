_target_: builtins.list  # an empty list of statistics
about:
  label: Default statistics
  formula: only the columns that every run records
  origin: docs/statistics.md

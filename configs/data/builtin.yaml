# The Python language reference, which ships with every Python. Giving a path turns this into data=local.
path: null
validation_path: null
column: null
encoding: null
document: null
max_tokens: null
packed: true

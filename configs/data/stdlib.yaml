# The source of Python's standard library, about 25 times the built-in text. Giving a path turns this into data=local.
packed: true

# TinyStories (Eldan and Li 2023, arXiv:2305.07759), streamed up to max_tokens.
id: roneneldan/TinyStories
subset: null
revision: null
split: train
validation_split: validation
column: text
max_tokens: 100_000_000
packed: true

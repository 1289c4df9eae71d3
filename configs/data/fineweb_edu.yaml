# FineWeb-Edu's sample of 10 billion tokens (Penedo et al. 2024, arXiv:2406.17557), streamed up to max_tokens.
id: HuggingFaceFW/fineweb-edu
subset: sample-10BT
revision: null
split: train
validation_split: null
column: text
max_tokens: auto        # 100,000,000, or all under size=gpt2 or bert
packed: true

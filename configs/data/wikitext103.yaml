# WikiText-103, raw (Merity et al. 2016, arXiv:1609.07843), streamed up to max_tokens.
id: Salesforce/wikitext
subset: wikitext-103-raw-v1
revision: null
split: train
validation_split: validation
column: text
max_tokens: 100_000_000
packed: true

# WikiText-2, raw (Merity et al. 2016, arXiv:1609.07843). Small, so it is downloaded whole.
id: Salesforce/wikitext
subset: wikitext-2-raw-v1
revision: null
split: train
validation_split: validation
column: text
max_tokens: null
packed: true

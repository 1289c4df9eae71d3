# Any data set of the Hugging Face Hub, streamed up to max_tokens; max_tokens=null downloads all of it.
id: null
subset: null
revision: null
split: train
validation_split: null
column: null
max_tokens: 100_000_000
packed: true

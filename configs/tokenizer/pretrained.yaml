# A model of the Hugging Face Hub that has a tokenizer.json, or the path of such a file.
id: google-bert/bert-base-uncased

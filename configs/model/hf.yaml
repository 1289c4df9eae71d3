# Any key of the model's config.json can be set too, as in model.hidden_act=gelu.
_target_: normlab.model.foreign.hugging_face.language_model
id: null                    # a model of the Hub, or a folder with a config.json
pretrained: false           # true starts from its weights, with its tokenizer
trust_remote_code: false    # true runs the code that comes with the model
attn_implementation: null   # sdpa where that computes the model's own attention, and else eager
fingerprint: null           # filled in: the model's family, and a hash of its files
about:
  label: Hugging Face
  formula: a causal or masked language model of transformers
  origin: docs/models.md
  limits:
    attn_implementation: {choices: [null, sdpa, eager, flash_attention_2, flex_attention]}

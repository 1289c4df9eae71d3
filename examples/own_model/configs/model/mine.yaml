_target_: my_model.GPT
heads: ${heads}        # a run's setting, handed on
seq_len: ${seq_len}
std: 0.02              # a key of its own: model.std=0.01
about:
  label: My GPT
  prescribes: {objective: clm}

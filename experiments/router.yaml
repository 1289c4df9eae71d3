study:
  question: Does a router collapse without balancing, and do the balance loss and the bias rule cure it?
  design: >
    Two causal blocks of width 32 under recipe=llama, each with 8 experts of which a token takes one. The busiest
    expert's load is 1 when the loads are even, and 8 when one expert takes every token. The set-up, the faster bias
    rate and the bounds were chosen on seed 0 of the built-in text, where the collapse came early and partly passed.
    Three seeds left half of the claims undecided, so seeds 4 to 12 and the last claim were added after seeing them.
  claims:
    - claim: Without balancing the router collapses
      refuted_if: the busiest expert never takes half of the tokens, or half of the experts are never idle.
      checks:
        - {label: Busiest expert's peak load, measure: peak.expert_load_max, of: {ffn.balance: none}, above: 4}
        - {label: Most idle experts, measure: peak.experts_idle, of: {ffn.balance: none}, above: 4}
    - claim: The balance loss lessens the collapse
      refuted_if: the busiest expert's load peaks no lower than without balancing.
      checks:
        - label: Peak load, with minus without
          measure: peak.expert_load_max
          of: {ffn.balance: loss}
          minus: {ffn.balance: none}
          below: 0
    - claim: The bias rule at a rate of 0.01 lessens the collapse
      refuted_if: the busiest expert's load peaks no lower than without balancing.
      checks:
        - label: Peak load, with minus without
          measure: peak.expert_load_max
          of: {ffn.balance: bias, ffn.bias_rate: 0.01}
          minus: {ffn.balance: none, ffn.bias_rate: 0.001}
          below: 0
    - claim: The bias rule at its default rate of 0.001 is too slow to prevent it
      refuted_if: the busiest expert never takes half of the tokens.
      checks:
        - {label: Peak load, measure: peak.expert_load_max, of: {ffn.balance: bias, ffn.bias_rate: 0.001}, above: 4}
    - claim: With the balance loss the run ends with its tokens spread
      refuted_if: the busiest expert ends with more than three times the mean load.
      checks:
        - {label: Final load, measure: final.expert_load_max, of: {ffn.balance: loss}, below: 3}
    - claim: With the bias rule at 0.01 the run ends with its tokens spread
      refuted_if: the busiest expert ends with more than three times the mean load.
      checks:
        - {label: Final load, measure: final.expert_load_max, of: {ffn.balance: bias, ffn.bias_rate: 0.01}, below: 3}
    - claim: Either cure ends with the tokens spread more evenly than no balancing does
      refuted_if: the busiest expert's final load is no lower than without balancing.
      checks:
        - label: Final load, the balance loss minus none
          measure: final.expert_load_max
          of: {ffn.balance: loss}
          minus: {ffn.balance: none}
          below: 0
        - label: Final load, the bias rule at 0.01 minus none
          measure: final.expert_load_max
          of: {ffn.balance: bias, ffn.bias_rate: 0.01}
          minus: {ffn.balance: none, ffn.bias_rate: 0.001}
          below: 0
  figures:
    loss:
      kind: over_time
      options: {column: gap}
      caption: Training loss minus the floor.
    loads:
      kind: against_depth
      options: {columns: [expert_load_max, experts_idle], step: 20}
      caption: The busiest expert's load and the number of idle experts in each layer, at step 20.

recipe: llama
depth: 2
width: 32
ffn: moe
ffn_mult: 1
ffn.top_k: 1
lr: 0.01
steps: 300
eval.every: 1000
eval.tokens: 4096
checkpoint.every: 0
grid:
  ffn.balance: none,loss,bias
  ffn.bias_rate: 0.001,0.01
  seed: range(1,13)

study:
  question: Do the instabilities of large models appear in a small one at high rates, and do their cures work?
  design: >
    The set-up follows Wortsman et al. 2023 (arXiv:2309.14322): causal Pre-LN with GELU and no biases, embeddings
    of std 1/sqrt(width), AdamW with betas 0.9 and 0.95, clipping at 1, 5% warm-up, a cosine decay, an independent
    weight decay of 1e-4 and a z-loss of 1e-4. A model of 2 layers trains for 200 steps at four rates, on six seeds: with
    QK-norm, without it, and without it but with five times the warm-up. For the output logits, a model of 1 layer
    with QK-norm and no weight decay trains at the paper's rate of 0.1 for 1,000 steps, with and without z-loss.

    The paper's smallest models have millions of parameters and train for 100,000 steps, where these have width
    32. Its three lowest rates are left out, because 200 steps are too few for them. The matrices have Xavier
    init, which equals the paper's 1/sqrt(fan-in) only for the square ones.
  hindsight: >
    Three of the six seeds were added, once, after the first three had left three claims undecided.
  claims:
    - claim: At a high rate the attention logits grow, and the loss suffers
      paper: &paper Wortsman et al. 2023
      expected: Without QK-norm, a high rate drives the largest attention logit past 10,000, and every such run diverges.
      refuted_if: at a rate of 0.3 the logits stay under 10,000, or the loss is less than 0.25 nats above that at 0.01.
      comment: >
        Both numbers lie where the paper expects them. But these runs are too short to learn on every seed at any rate.
      checks:
        - {label: Largest logit at 0.3, measure: peak.attn_max_logit, part: rates, of: &high {attention.qk_norm: false, lr: 0.3}, above: 4}
        - {label: "Loss at 0.3 minus loss at 0.01", part: rates, of: *high, minus: {lr: 0.01}, above: 0.25}
    - claim: QK-norm cures the growth of the attention logits
      paper: *paper
      expected: With QK-norm the logits stay small, and a model of 1.2B parameters trains at a rate of 0.3.
      refuted_if: at a rate of 0.3 the logits still reach 1,000, or the loss is no lower than without it.
      comment: >
        QK-norm keeps the logits small and lowers the loss, but every run at this rate stalls, with it or without.
      checks:
        - {label: Largest logit without QK-norm, premise: true, measure: peak.attn_max_logit, part: rates, of: *high, above: 3}
        - {label: Largest logit with QK-norm, measure: peak.attn_max_logit, part: rates, of: &cured {attention.qk_norm: true, lr: 0.3}, below: 3}
        - {label: "Loss at 0.3, with minus without", part: rates, of: *cured, minus: *high, below: 0}
    - claim: QK-norm lowers the sensitivity to the rate
      paper: *paper
      expected: QK-norm lowers the learning rate sensitivity at every model size.
      refuted_if: the sensitivity is no lower with it.
      checks:
        - label: Sensitivity, with QK-norm minus without
          measure: lr_sensitivity
          part: rates
          of: {attention.qk_norm: true}
          minus: {attention.qk_norm: false}
          below: 0
    - claim: A longer warm-up lowers the sensitivity to the rate
      paper: *paper
      expected: A longer warm-up lowers the learning rate sensitivity, most of all without QK-norm.
      refuted_if: the sensitivity is no lower with it.
      checks:
        - label: Sensitivity without QK-norm, 25% warm-up minus 5%
          measure: lr_sensitivity
          of: {attention.qk_norm: false, warmup: 0.25}
          minus: {warmup: 0.05}
          below: 0
    - claim: Without z-loss and weight decay, ln Z drifts below zero
      paper: *paper
      expected: Late in a run at a rate of 0.1, the output logits and ln Z become very negative, and the loss diverges.
      refuted_if: ln Z is not negative at the last step.
      comment: >
        These runs are a hundred times shorter than the paper's, whose drift comes late. In a run of 20,000 steps with a
        vocabulary of 4,096 tokens, on seed 0, ln Z fell steadily from about 7 to about 2.4, and rose again once the
        rate had decayed. So the drift has the paper's direction, and no run here was long enough to reach zero. That run is
        `normlab train recipe=classic objective=clm depth=1 width=32 activation=gelu bias=false embedding_std=0.177 beta2=0.95
        warmup=0.05 weight_decay=0 attention.qk_norm=true lr=0.1 steps=20000 batch_size=4 tokenizer=bpe`.
      checks:
        - {label: Final ln Z without z-loss, measure: final.log_z, part: output_logits, of: {z_loss: 0}, below: 0}
    - claim: z-loss keeps ln Z near zero
      paper: *paper
      expected: A z-loss of 1e-4 keeps ln Z near zero, which prevents that divergence.
      refuted_if: ln Z ends 1 or more away from zero with it, or no lower than without it.
      comment: >
        z-loss moves ln Z in the right direction, but not far in a run that is a hundred times shorter than the paper's.
        No run here diverges in the paper's way.
      hindsight: >
        The bound of 1 on ln Z itself was set after the runs. Any bound under 5 gives the same verdict.
      checks:
        - {label: Final ln Z with z-loss, measure: final.log_z, part: output_logits, of: {z_loss: 1.0e-4}, above: -1, below: 1}
        - {label: "Final ln Z, with z-loss minus without", measure: final.log_z, part: output_logits, of: {z_loss: 1.0e-4}, minus: {z_loss: 0}, below: 0}
  figures:
    rates:
      kind: loss_against
      where: {depth: 2}
      caption: Final loss against the rate.
    attention_logits:
      kind: over_time
      part: rates
      options: {column: attn_max_logit, split: lr, layer: 0}
      caption: The largest attention logit of the first layer, at each rate.
    log_z:
      kind: over_time
      part: output_logits
      options: {column: log_z}
      caption: ln Z of the output logits at a rate of 0.1 with no weight decay.

recipe: classic
objective: clm
width: 32
depth: 2
steps: 200
activation: gelu
bias: false
embedding_std: 0.177
beta2: 0.95
warmup: 0.05
judge.margin: 0.1
probe: {every: 10, detail_every: 50, drop_layers: 0}
eval.every: 10000
checkpoint.every: 0
logger: none
grid:
  lr: 1e-2,3e-2,0.1,0.3
  seed: range(1,7)
parts:
  rates:
    <<: &decayed {independent_decay: true, weight_decay: 1e-4, z_loss: 1e-4}
    grid: {attention.qk_norm: "false,true"}
  long_warmup: {<<: *decayed, warmup: 0.25}
  output_logits:
    depth: 1
    steps: 1000
    lr: 0.1
    weight_decay: 0
    attention.qk_norm: true
    grid: {z_loss: "0,1e-4"}

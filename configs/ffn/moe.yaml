_target_: normlab.model.moe.MixtureOfExperts
experts: 8             # each has a hidden width of ffn_mult * width
top_k: 2   # k, the experts that each token takes
shared: 0              # further experts that take every token, with weight 1
scores: softmax        # softmax, sigmoid
renormalise: false     # true: the weights of a token's k experts sum to 1
scale: 1.0             # a factor on those weights
balance: loss          # loss, bias, none
balance_weight: 0.01   # the weight of the balance loss
bias_rate: 1e-3   # how far the bias rule moves each bias in a step
z_loss: 0.0            # the weight of logsumexp(router's logits)^2
about:
  label: Mixture of experts
  formula: sum of s_i FFN_i(x) over the k experts with the highest scores s = softmax(W x)
  origin: Shazeer et al. 2017, arXiv:1701.06538; Fedus et al. 2021, arXiv:2101.03961
  limits:
    experts: {whole: true, min: 2, max: 1024}
    top_k: {whole: true, min: 1}
    shared: {whole: true, min: 0, max: 64}
    scores: {choices: [softmax, sigmoid]}
    scale: {above: 0}
    balance: {choices: [loss, bias, none]}
    balance_weight: {above: 0, needs: ffn.balance=loss}
    bias_rate: {above: 0, needs: ffn.balance=bias}
    z_loss: {min: 0}

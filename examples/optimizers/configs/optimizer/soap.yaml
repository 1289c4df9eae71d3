# pip install pytorch-optimizer
_target_: pytorch_optimizer.SOAP
betas: [0.95, 0.95]
precondition_frequency: 10
about:
  label: SOAP
  formula: AdamW in the eigenbases of the moving averages of G G^T and G^T G; its first step only finds them
  origin: Vyas et al. 2024, arXiv:2409.11321
  optimizer: {update: sign}

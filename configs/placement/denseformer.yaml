_target_: normlab.model.placements.denseformer.DenseFormer
dilation: 1   # a sum takes every k-th earlier block
period: 1     # every p-th block is followed by a sum
about:
  label: DenseFormer
  formula: Pre-LN blocks, each of which reads a learned weighted sum of the embeddings and earlier blocks' outputs
  origin: Pagliardini et al. 2024, arXiv:2402.02622
  limits:
    dilation: {whole: true, min: 1}
    period: {whole: true, min: 1}

study:
  question: Do the commands that a new user types first teach what the literature does?
  design: >
    The default recipe, with nothing set but the method, the depth and the seed, and with no tuning. The model of 200
    layers has width 32, so that it fits a CPU. LayerNorm is the default norm, so Pre-LN's cell is also LayerNorm's.
    The recipe was chosen on seed 10 of the built-in text, and no verdict uses that seed.
  claims:
    - claim: By default every placement learns at 6 layers
      refuted_if: one of them does not learn.
      checks:
        - {label: Pre-LN, measure: learned, part: placements, of: {placement: pre}, above: 0}
        - {label: Post-LN, measure: learned, part: placements, of: {placement: post}, above: 0}
        - {label: DeepNorm, measure: learned, part: placements, of: {placement: deep}, above: 0}
        - {label: nGPT, measure: learned, part: placements, of: {placement: ngpt}, above: 0}
        - {label: Sandwich-LN, measure: learned, part: placements, of: {placement: sandwich}, above: 0}
        - {label: OLMo 2, measure: learned, part: placements, of: {placement: olmo2}, above: 0}
        - {label: Sub-LN, measure: learned, part: placements, of: {placement: subln}, above: 0}
        - {label: ReZero, measure: learned, part: placements, of: {placement: rezero}, above: 0}
        - {label: LayerScale, measure: learned, part: placements, of: {placement: layerscale}, above: 0}
        - {label: Admin, measure: learned, part: placements, of: {placement: admin}, above: 0}
        - {label: ResiDual, measure: learned, part: placements, of: {placement: resi_dual}, above: 0}
        - {label: Mix-LN, measure: learned, part: placements, of: {placement: mixln}, above: 0}
        - {label: LayerNorm Scaling, measure: learned, part: placements, of: {placement: lnscale}, above: 0}
        - {label: Keel, measure: learned, part: placements, of: {placement: keel}, above: 0}
        - {label: Hyper-Connections, measure: learned, part: placements, of: {placement: hyper}, above: 0}
        - {label: mHC, measure: learned, part: placements, of: {placement: mhc}, above: 0}
        - {label: Attention Residuals, measure: learned, part: placements, of: {placement: attnres}, above: 0}
        - {label: DenseFormer, measure: learned, part: placements, of: {placement: denseformer}, above: 0}
        - {label: HybridNorm, measure: learned, part: placements, of: {placement: hybridnorm}, above: 0}
        - {label: SpanNorm, measure: learned, part: placements, of: {placement: spannorm}, above: 0}
        - {label: SiameseNorm, measure: learned, part: placements, of: {placement: siamesenorm}, above: 0}
        - {label: ProRes, measure: learned, part: placements, of: {placement: prores}, above: 0}
        - {label: GPAS, measure: learned, part: placements, of: {placement: gpas}, above: 0}
    - claim: By default every norm learns at 6 layers
      refuted_if: one of them does not learn.
      checks:
        - {label: RMSNorm, measure: learned, part: norms, of: {norm: rmsnorm}, above: 0}
        - {label: LayerNorm (std), measure: learned, part: norms, of: {norm: layernorm_std}, above: 0}
        - {label: BatchNorm, measure: learned, part: norms, of: {norm: batchnorm}, above: 0}
        - {label: GroupNorm, measure: learned, part: norms, of: {norm: groupnorm}, above: 0}
        - {label: PRepBN, measure: learned, part: norms, of: {norm: prepbn}, above: 0}
        - {label: ScaleNorm, measure: learned, part: norms, of: {norm: scalenorm}, above: 0}
        - {label: DyT, measure: learned, part: norms, of: {norm: dyt}, above: 0}
        - {label: Derf, measure: learned, part: norms, of: {norm: derf}, above: 0}
    - claim: By default Pre-LN and DeepNorm are no worse at 48 layers than at 6
      refuted_if: one of them ends 0.02 nats or more higher at 48 layers.
      checks:
        - {label: "Pre-LN, 48 layers minus 6", of: {placement: pre, norm: layernorm, depth: 48}, minus: {depth: 6}, below: 0.02}
        - {label: "DeepNorm, 48 layers minus 6", of: {placement: deep, depth: 48}, minus: {depth: 6}, below: 0.02}
    - claim: By default Post-LN stalls at 48 layers, where DeepNorm learns
      refuted_if: Post-LN learns, or DeepNorm does not.
      checks:
        - {label: Post-LN learned, measure: learned, part: depth_48, of: {placement: post}, below: 1}
        - {label: DeepNorm learned, measure: learned, part: depth_48, of: {placement: deep}, above: 0}
    - claim: By default DeepNorm learns at 200 layers
      refuted_if: it does not learn.
      checks:
        - {label: DeepNorm learned, measure: learned, part: depth_200, of: {placement: deep}, above: 0}
  figures:
    loss:
      kind: over_time
      part: depth_48
      options: {column: gap}
      caption: Training loss minus the floor at 48 layers.
    gradients:
      kind: against_depth
      part: depth_48
      caption: Gradients at the last step, at 48 layers.

recipe: stable
grid:
  seed: 0,1,2
parts:
  depth_48: {depth: 48, grid: {placement: "pre,post,deep"}}
  depth_200: {placement: deep, depth: 200, width: 32}
  placements:
    grid:
      placement: pre,post,deep,ngpt,sandwich,olmo2,subln,rezero,layerscale,admin,resi_dual,mixln,lnscale,keel,hyper,mhc,attnres,denseformer,hybridnorm,spannorm,siamesenorm,prores,gpas
  norms:
    grid:
      norm: rmsnorm,layernorm_std,batchnorm,groupnorm,prepbn,scalenorm,dyt,derf

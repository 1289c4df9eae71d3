# The defaults of config.yaml: AdamW, the standard parametrisation and a masked encoder.
{}

# One token per byte of UTF-8: any language, nothing to fit.
{}

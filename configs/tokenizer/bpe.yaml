# Byte-level BPE (Sennrich et al. 2016, arXiv:1508.07909), trained on the training split.
vocab_size: 4096        # at most, special tokens included

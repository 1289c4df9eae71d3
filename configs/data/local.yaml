# Your own text, or token ids. data.path alone selects this.
path: null              # a file, a folder, a glob, or a folder written by save_to_disk
validation_path: null   # null holds out documents of `path`
column: null            # null chooses the text column, unless the choice is ambiguous
encoding: null          # null is UTF-8, or what a byte order mark says
document: null          # the unit of plain text: paragraph, line or file; null decides from the blank lines
max_tokens: null        # the most tokens to train on; null is all
vocab_size: null        # the range of token ids, where no tokenizer is named
dtype: null             # of a .bin file without a header; null is uint16, or uint32 above 65,536 ids
packed: true            # false gives each document its own padded row

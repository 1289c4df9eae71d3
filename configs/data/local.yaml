# Your own text. data.path alone selects this.
path: null              # a file, a folder, a glob, or a folder written by save_to_disk
validation_path: null   # null holds out documents of `path`
column: null            # null finds the text column where it is plain
encoding: null          # null is UTF-8, or what a byte order mark says
document: null          # of plain text: paragraph, line or file; null goes by the blank lines
max_tokens: null        # of training text; null is all
packed: true            # false gives each document its own padded row

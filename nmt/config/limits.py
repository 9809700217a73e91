"""Bounds far above real use, which turn a wrong file or a slip of the keyboard into a quick, clear error."""

MAX_FILE_BYTES = 2 * 2**30  # unpacked
MAX_LINE_CHARACTERS = 100_000
MAX_COLUMNS = 1000
MAX_SENTENCE_TOKENS = 512
MAX_BEAM_SIZE = 1000
MAX_DOCUMENT_SENTENCE_TOKENS = 128  # a longer sentence of a document is translated in parts

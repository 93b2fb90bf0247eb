"""Sets how much the reader takes in at once, and the sizes beyond which it refuses."""

MAX_RECORD_BYTES = 128 << 20  # and so of one cell
MAX_COLUMNS = 20_000

BATCH_BYTES = 4 << 20

SAMPLE_BYTES = 16 << 20  # uncompressed; a smaller input is read whole for inference
SAMPLE_FILES = 128
SAMPLE_WINDOWS = 16  # places that are read in one large file

MAX_RAW_CHARACTERS = 1 << 20  # of a bad row's content

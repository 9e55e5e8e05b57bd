"""Sizes that no real input reaches. Passing one is an error, before it can exhaust time or memory."""

LABELS = 500_000
DEPTH = 100
ANCESTOR_LINKS = 20_000_000
LINE_CHARACTERS = 20_000_000
TEXT_CHARACTERS = 2_000_000  # A book of some 800 pages
LABEL_CHARACTERS = 100_000
NESTING = 256
UNPACKED_BYTES = 16 * 2**30
# Text packs about tenfold. A file may pass this ratio only while it is small.
UNPACKED_RATIO = 200
SMALL_BYTES = 128 * 2**20
COLUMNS = 16_384
FIELDS = 1_000

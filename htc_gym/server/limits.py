"""The most that one request may ask of the server. docs/serving.md states the same numbers."""

BODY_BYTES = 8 * 2**20
UPLOAD_BYTES = 128 * 2**20
TEXTS_IN_REQUEST = 1000
TEXTS_IN_QUEUE = 20_000
DOCUMENTS_IN_FILE = 1_000_000
# A packed file is much larger than its upload.
CHARACTERS_IN_FILE = 500_000_000

"""Users' files, read and written."""

"""Documents and their labels, from files and from memory. `stream` reads one file, and `corpus_files` a corpus."""

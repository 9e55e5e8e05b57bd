"""Finding the training documents that are most like a document."""

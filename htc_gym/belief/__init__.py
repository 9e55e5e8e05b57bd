"""A calibrated belief over a document's labels, which moves as a reviewer's answers come in."""

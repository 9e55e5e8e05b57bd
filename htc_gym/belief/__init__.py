"""The belief: calibrated probabilities of a document's labels, given the evidence and a reviewer's answers so far."""

"""Ways to train a policy: the losses, the optimizer and the loop over epochs."""

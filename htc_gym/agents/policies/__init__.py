"""The networks that score actions. `learning/` trains them."""

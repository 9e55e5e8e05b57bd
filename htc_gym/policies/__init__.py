"""The networks that score actions. `htc_gym.learning` trains them."""

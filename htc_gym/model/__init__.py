"""A trained model, and all that it needs to predict. Start at `Model.predict`."""

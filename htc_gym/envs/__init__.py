"""The labelling environment in all its forms."""

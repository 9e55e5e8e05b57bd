"""The numerical methods that fit the signals."""

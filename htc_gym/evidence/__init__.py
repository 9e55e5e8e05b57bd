"""`evidence`: for each label, the calibrated chance that it is gold. docs/evidence.md has the method."""

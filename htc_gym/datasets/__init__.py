"""Named data sets, one module each: where it lives and how it is read."""

"""When to take up numba's compiled loops in place of their NumPy forms, which give the same results.

Loading numba takes half a second, and compiling some seconds more the first time after an install. A command that
labels a few documents and ends would never earn that back, so a process waits until it has done about as much work.
"""

# In rows of a batch: what a call costs whatever its size, and how much work comes before the change.
_A_CALL, _ENOUGH = 50, 20_000
_done = 0


def is_warm(rows: int) -> bool:
    """Count one call on this many rows, and return whether it should use a compiled loop."""
    global _done
    _done += _A_CALL + rows
    return _done >= _ENOUGH

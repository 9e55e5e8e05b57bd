"""Starting up quickly."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def loading_for_good() -> Iterator[None]:
    """Import torch, and keep the garbage collector off it and whatever is made inside. Use it only in a command.

    Importing torch makes hundreds of thousands of objects that live until exit. The collector would go through them
    again and again as they grow, and once more at exit, which together is a quarter of a short command's time.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        # torch searches every loaded module for each frame on the stack, so it loads sooner first than in their midst.
        import torch  # noqa: F401

        yield
    finally:
        gc.freeze()
        if was_enabled:
            gc.enable()

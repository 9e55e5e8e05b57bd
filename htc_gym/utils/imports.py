"""Starting up quickly."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def loading_for_good() -> Iterator[None]:
    """Keep the garbage collector off what is made inside, such as modules. Use it only in a command.

    Importing torch makes hundreds of thousands of objects that live until exit. The collector would go through them
    again and again as they grow, and once more at exit, which together is a quarter of a short command's time.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_enabled:
            gc.enable()

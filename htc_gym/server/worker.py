"""A thread that works in the background whenever it is woken."""

import threading
from abc import ABC, abstractmethod

from htc_gym.server.errors import describe_failure

_SECONDS_BEFORE_RETRY = 5
_SECONDS_TO_STOP = 1


class Worker(ABC):
    """Takes steps until there is nothing left to do. A step that fails is tried again, as a full disk may get room.

    Attributes:
        failure: Why it is stuck, if it is.
    """

    def __init__(self) -> None:
        self.failure: str | None = None
        self._has_work = threading.Event()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._work, daemon=True)

    def start(self) -> None:
        self._thread.start()
        self.wake()

    def wake(self) -> None:
        self._has_work.set()

    def stop(self) -> None:
        """A long step is not waited for. It ends when it finds the store closed."""
        self._stopped.set()
        self.wake()
        self._thread.join(_SECONDS_TO_STOP)

    @abstractmethod
    def _step(self) -> bool:
        """Do one piece of work. Return False if there was none."""

    def _work(self) -> None:
        while True:
            self._has_work.wait()
            self._has_work.clear()
            if self._stopped.is_set():  # Checked after clearing, which could otherwise erase the wake-up from `stop`
                return
            try:
                if self._step():
                    self.wake()
                self.failure = None
            except Exception as error:
                if self._stopped.is_set():
                    return
                self.failure = describe_failure(error)
                self._stopped.wait(_SECONDS_BEFORE_RETRY)
                self.wake()

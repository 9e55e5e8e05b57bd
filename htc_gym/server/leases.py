"""Who has which document open, so that no two people do the same one."""

import time
from collections.abc import Callable
from typing import NamedTuple

from htc_gym.server.errors import Conflict

# An open page renews its lease every few seconds, but a browser lets a hidden tab do so only once a minute.
LEASE_SECONDS = 300


class _Lease(NamedTuple):
    job: int
    row: int
    renewed: float


class Leases:
    """Each reviewer holds at most one document. Nothing is stored: after a restart, open pages claim theirs again."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._leases: dict[str, _Lease] = {}

    def holders(self, job: int) -> dict[int, str]:
        """The reviewer of each row that is open."""
        oldest = self._clock() - LEASE_SECONDS
        return {lease.row: who for who, lease in [*self._leases.items()] if lease.job == job and lease.renewed > oldest}

    def held_by(self, reviewer: str, job: int) -> int | None:
        return next((row for row, who in self.holders(job).items() if who == reviewer), None)

    def claim(self, reviewer: str, job: int, row: int) -> None:
        if self.holders(job).get(row, reviewer) != reviewer:
            raise Conflict("someone else has this document open")
        now = self._clock()
        alive = {who: lease for who, lease in self._leases.items() if lease.renewed > now - LEASE_SECONDS}
        self._leases = alive | {reviewer: _Lease(job, row, now)}

    def release(self, reviewer: str) -> None:
        self._leases.pop(reviewer, None)

"""Many episodes stepped together, on NumPy or torch: the core of every batched environment."""

from functools import cached_property, partial
from typing import Any

from htc_gym.encoders.base import Observer
from htc_gym.envs.rules import Rules
from htc_gym.envs.task import Task
from htc_gym.utils.arrays import Array, Backend, RaggedRows, take_flat


class EpisodeBatch:
    """N episodes on one split. Nothing restarts by itself: a finished row stays put and pays 0 until restarted."""

    # The attributes that change as episodes go on.
    progress: tuple[str, ...] = ("rows", "document_rows", "gold", "state", "_hits", "_found", "_wrong", "_paid")

    def __init__(self, task: Task, split: str, backend: Backend) -> None:
        self.backend = backend
        self.documents = task.split(split).documents
        self.ordered = task.config.ordered
        self.encoder, self.features = task.encoder, task.features(split)
        self.rules = Rules(task.taxonomy, task.config, backend)
        self.reward = task.reward(backend)
        gold = self.sparse_gold = task.gold(split)
        self.all_gold = RaggedRows(gold, backend)
        self._all_wanted = backend.array(gold @ backend.to_numpy(self.reward.worth), backend.real)
        self._all_sizes = backend.array(gold.sum(axis=1))

    def __getstate__(self) -> dict[str, Any]:
        # An encoder's observer is a closure, which cannot be pickled.
        return {key: value for key, value in vars(self).items() if key != "observe_documents"}

    @cached_property
    def observe_documents(self) -> Observer:
        return self.encoder.observer(self.features, self.backend)

    def start(self, document_rows: Array, keys: Array = None) -> None:
        """Begin one episode for each of these rows of the split. `keys` seed whatever is random within an episode."""
        count = len(document_rows)
        self.rows = self.backend.arange(count)
        self.document_rows = self.backend.copy(document_rows)
        self.gold = self.all_gold.dense(document_rows)
        self.state = self.rules.start(count)
        self._hits, self._found, self._wrong, self._paid = self.backend.zeros((4, count), self.backend.real)

    def restart(self, rows: Array, document_rows: Array, keys: Array = None) -> None:
        self.document_rows[rows] = document_rows
        self.gold[rows] = self.all_gold.dense(document_rows)
        self.rules.restart(self.state, rows)
        self._hits[rows] = self._found[rows] = self._wrong[rows] = self._paid[rows] = 0

    def step(self, actions: Array) -> tuple[Array, Array]:
        """Take one action a row. Returns the rewards, and which rows an illegal action ended."""
        active, legal = ~self.state.done, self.rules.legal(self.state, self.rows, actions)
        self.advance(self.rows, actions, legal)
        due = active & legal if self.reward.stepwise else active & legal & self.state.done
        paid = self.backend.xp.where(due, self.scores(), self._paid)
        rewards, self._paid = paid - self._paid, paid
        return rewards, active & ~legal

    def advance(self, rows: Array, actions: Array, legal: Array = None) -> None:
        """Take one action in each of `rows` and pay no reward, for a caller that needs only the final `returns`."""
        self._tally(*self.rules.step(self.state, rows, actions, legal))

    def _tally(self, rows: Array, labels: Array) -> None:
        right = self.backend.array(take_flat(self.gold, rows * self.rules.stop + labels), self.backend.real)
        self.backend.add_at(self._hits, rows, right)
        self.backend.add_at(self._found, rows, self.reward.worth[labels] * right)
        self.backend.add_at(self._wrong, rows, self.reward.penalty[labels] * (1 - right))

    def scores(self) -> Array:
        """Return the `(N,)` scores of the labels placed so far."""
        if self.reward.function is not None:
            return self.reward.score(self.state.placed, self.gold)
        return self.reward.from_totals(self._found, self._wrong, self._all_wanted[self.document_rows], self.state.count)

    def returns(self) -> Array:
        """Return the `(N,)` scores, less all that the episodes have paid."""
        return self.scores()

    def counts(self) -> dict[str, Array]:
        """Return `(N,)` counts, by name, that belong in the report of an episode."""
        return {}

    def score_rollout(self, document_rows: Array, episodes: Array, labels: Array, copies: int = 1) -> Array:
        """Return the `(copies, B)` scores of episodes that were played elsewhere on B rows of the split.

        `episodes` and `labels` list the placements in pairs. Episode i labels document `i % B`.
        """
        gold, backend = self.all_gold.dense(document_rows), self.backend
        if self.reward.function is not None:
            placed = backend.zeros((copies * len(gold), gold.shape[1]), gold.dtype)
            placed[episodes, labels] = True
            return self.reward.score(placed, backend.xp.tile(gold, (copies, 1))).reshape(copies, -1)
        right, totals = gold[episodes % len(gold), labels], backend.zeros((2, copies * len(gold)), backend.real)
        backend.add_at(totals[0], episodes, self.reward.worth[labels] * right)
        backend.add_at(totals[1], episodes, self.reward.penalty[labels] * ~right)
        found, wrong = totals.reshape(2, copies, -1)
        counts = backend.xp.bincount(episodes, minlength=copies * len(gold)).reshape(copies, -1)
        return self.reward.from_totals(found, wrong, self._all_wanted[document_rows], counts)

    def f1(self, rows: Array) -> Array:
        sizes = self.state.count[rows] + self._all_sizes[self.document_rows[rows]]
        return 2 * self._hits[rows] / (sizes + (sizes == 0))

    def observe(self, rows: Array | None = None) -> dict[str, Array]:
        """Return the observations of some rows, or of all, in new arrays that later steps will not change."""
        copy = self.backend.copy if rows is None else partial(self.backend.take, rows=rows)
        own = {key: copy(part) for key, part in self.rules.observe(self.state).items()}
        return self.observe_documents(copy(self.document_rows)) | own

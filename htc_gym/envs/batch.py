"""Many episodes stepped together, with or without questions: the core of every batched environment."""

from functools import cached_property
from typing import Any

from htc_gym.encoders.base import Observer
from htc_gym.envs.asking import AskRules, AskState, document_keys, simulated_answers
from htc_gym.envs.rules import Rules
from htc_gym.envs.task import Task
from htc_gym.utils.arrays import Array, Backend, RaggedRows, take_flat

# A smaller batch is seldom run for long enough to earn back the loading of numba, and the compiling on first use.
FEWEST_COMPILED = 128


class EpisodeBatch:
    """N episodes on one split. Nothing restarts by itself: a finished row stays put and pays 0 until restarted."""

    # The attributes that change as episodes go on
    progress: tuple[str, ...] = (
        "rows",
        "document_rows",
        "gold",
        "state",
        "_hits",
        "_true_positives",
        "_false_positives",
        "_paid",
    )

    def __init__(self, task: Task, split: str, backend: Backend) -> None:
        self.backend = backend
        self.documents = task.split(split).documents
        self.ordered = task.config.ordered
        self.encoder = task.encoder
        self.features = task.features(split)
        self.rules = Rules(task.taxonomy, task.config, backend)
        self.reward = task.reward(backend)
        self.sparse_gold = task.gold(split)
        self.all_gold = RaggedRows(self.sparse_gold, backend)
        # The worth and the number of each document's gold labels
        self._gold_worth = backend.array(self.sparse_gold @ backend.to_numpy(self.reward.worth), backend.real)
        self._gold_count = backend.array(self.sparse_gold.sum(axis=1))

    def __getstate__(self) -> dict[str, Any]:
        # An encoder's observer is a closure, which cannot be pickled.
        return {key: value for key, value in vars(self).items() if key != "observe_documents"}

    @cached_property
    def observe_documents(self) -> Observer:
        return self.encoder.observer(self.features, self.backend)

    def start(self, document_rows: Array, keys: Array = None) -> None:
        """Begin one episode for each of these rows of the split. `keys` seed whatever is random within an episode."""
        backend = self.backend
        count = len(document_rows)
        self.rows = backend.arange(count)
        self.document_rows = backend.copy(document_rows)
        self.gold = self.all_gold.dense(document_rows)
        self.state = self.rules.start(count)
        self._hits = backend.zeros(count, backend.real)  # How many gold labels are placed
        self._true_positives = backend.zeros(count, backend.real)  # Weighted, as in `Reward.from_totals`
        self._false_positives = backend.zeros(count, backend.real)
        self._paid = backend.zeros(count, backend.real)  # The score that rewards have paid so far

    def restart(self, rows: Array, document_rows: Array, keys: Array = None) -> None:
        self.document_rows[rows] = document_rows
        self.gold[rows] = self.all_gold.dense(document_rows)
        self.rules.restart(self.state, rows)
        for totals in (self._hits, self._true_positives, self._false_positives, self._paid):
            totals[rows] = 0

    def step(self, actions: Array) -> tuple[Array, Array]:
        """Take one action a row. Returns the rewards, and which rows an illegal action ended."""
        active = ~self.state.done
        legal = self.rules.legal(self.state, self.rows, actions)
        self.advance(self.rows, actions, legal)

        is_due = active & legal
        if not self.reward.stepwise:
            is_due &= self.state.done
        paid = self.backend.xp.where(is_due, self.scores(), self._paid)
        rewards = paid - self._paid
        self._paid = paid
        return rewards, active & ~legal

    def advance(self, rows: Array, actions: Array, legal: Array = None) -> None:
        """Take one action in each of `rows` and pay no reward, for a caller that needs only the final `returns`."""
        backend = self.backend
        new_rows, new_labels = self.rules.step(self.state, rows, actions, legal)
        is_gold = backend.array(take_flat(self.gold, new_rows * self.rules.stop + new_labels), backend.real)
        backend.add_at(self._hits, new_rows, is_gold)
        backend.add_at(self._true_positives, new_rows, self.reward.worth[new_labels] * is_gold)
        backend.add_at(self._false_positives, new_rows, self.reward.penalty[new_labels] * (1 - is_gold))

    def scores(self) -> Array:
        """Return the `(N,)` scores of the labels placed so far."""
        if self.reward.function is not None:
            return self.reward.score(self.state.placed, self.gold)
        positives = self._gold_worth[self.document_rows]
        return self.reward.from_totals(self._true_positives, self._false_positives, positives, self.state.count)

    def returns(self) -> Array:
        """Return the `(N,)` scores, less the cost of any questions."""
        return self.scores()

    def counts(self) -> dict[str, Array]:
        """Return `(N,)` counts, by name, that belong in the report of an episode."""
        return {}

    def score_rollout(self, document_rows: Array, episodes: Array, labels: Array, copies: int = 1) -> Array:
        """Return the `(copies, B)` scores of episodes that were played elsewhere on B rows of the split.

        `episodes` and `labels` list the placements in pairs. Episode i labels document `i % B`.
        """
        backend = self.backend
        gold = self.all_gold.dense(document_rows)
        episode_count = copies * len(gold)
        if self.reward.function is not None:
            placed = backend.zeros((episode_count, gold.shape[1]), gold.dtype)
            placed[episodes, labels] = True
            return self.reward.score(placed, backend.xp.tile(gold, (copies, 1))).reshape(copies, -1)

        def sum_by_episode(values: Array) -> Array:
            totals = backend.zeros(episode_count, backend.real)
            backend.add_at(totals, episodes, values)
            return totals.reshape(copies, -1)

        is_gold = gold[episodes % len(gold), labels]
        true_positives = sum_by_episode(self.reward.worth[labels] * is_gold)
        false_positives = sum_by_episode(self.reward.penalty[labels] * ~is_gold)
        counts = backend.xp.bincount(episodes, minlength=episode_count).reshape(copies, -1)
        return self.reward.from_totals(true_positives, false_positives, self._gold_worth[document_rows], counts)

    def f1(self, rows: Array) -> Array:
        """Return the unweighted F1 of these rows, which is 0 where there are no gold labels and none placed."""
        sizes = self.state.count[rows] + self._gold_count[self.document_rows[rows]]
        return 2 * self._hits[rows] / (sizes + (sizes == 0))

    def observe(self, rows: Array | None = None) -> dict[str, Array]:
        """Return the observations of some rows, or of all, in new arrays that later steps will not change."""

        def select(values: Array) -> Array:
            return self.backend.copy(values) if rows is None else self.backend.take(values, rows)

        of_state = {key: select(values) for key, values in self.rules.observe(self.state).items()}
        return self.observe_documents(select(self.document_rows)) | of_state


def episode_batch(task: Task, split: str, backend: Backend, episodes: int = 1) -> EpisodeBatch:
    """Return the kind of batch that suits the task and about this many episodes at once."""
    if task.config.ask is not None:
        return AskBatch(task, split, backend)
    can_compile = backend.device is None and task.config.reward.function is None
    if not can_compile or episodes < FEWEST_COMPILED:
        return EpisodeBatch(task, split, backend)
    from htc_gym.envs.compiled_batch import CompiledBatch

    return CompiledBatch(task, split)


class AskBatch(EpisodeBatch):
    """A batch in which a reviewer, simulated from the gold labels, answers questions at a cost."""

    rules: AskRules
    state: AskState
    progress = (*EpisodeBatch.progress, "_truths", "_keys", "_probabilities", "_stale")

    def __init__(self, task: Task, split: str, backend: Backend) -> None:
        super().__init__(task, split, backend)
        assert task.config.ask is not None
        self.ask = task.config.ask
        self.rules = AskRules(task.taxonomy, task.config, self.ask.budget, backend)
        self.all_truths = RaggedRows(task.taxonomy.close(self.sparse_gold), backend)
        self._belief = task.belief if self.ask.belief else None

    def start(self, document_rows: Array, keys: Array = None) -> None:
        super().start(document_rows)
        if keys is None:
            keys = document_keys(document_rows)
        self._truths = self.all_truths.dense(document_rows)
        self._keys = self.backend.copy(keys)
        # The belief is slow beside a step, so it is computed only for rows that have changed and are looked at.
        shape = 0 if self._belief is None else self.gold.shape
        self._probabilities = self.backend.zeros(shape, self.backend.xp.float32)
        self._stale = ~self.state.done

    def restart(self, rows: Array, document_rows: Array, keys: Array = None) -> None:
        super().restart(rows, document_rows)
        if keys is None:
            keys = document_keys(document_rows)
        self._truths[rows] = self.all_truths.dense(document_rows)
        self._keys[rows] = keys
        self._stale[rows] = True

    def step(self, actions: Array) -> tuple[Array, Array]:
        before = self._questions_asked()
        rewards, illegal = super().step(actions)
        return rewards - self.ask.cost * (self._questions_asked() - before), illegal

    def advance(self, rows: Array, actions: Array, legal: Array = None) -> None:
        if legal is None:
            legal = self.rules.legal(self.state, rows, actions)
        asks = legal & (actions > self.rules.stop)
        asking = rows[asks]
        labels = actions[asks] - self.rules.stop - 1
        answers = simulated_answers(self._truths[asking, labels], self._keys[asking], labels, self.ask.error_rates)
        self.rules.record(self.state, asking, labels, answers)
        self._stale[asking] = True
        super().advance(rows[~asks], actions[~asks], legal[~asks])

    def returns(self) -> Array:
        return self.scores() - self.ask.cost * self._questions_asked()

    def counts(self) -> dict[str, Array]:
        return {"questions": self.ask.budget - self.state.questions_left}

    def observe(self, rows: Array | None = None) -> dict[str, Array]:
        observations = super().observe(rows)
        if self._belief is None:
            return observations
        backend = self.backend
        if rows is None:
            rows = self.rows
        stale = rows[self._stale[rows]]
        if len(stale):
            features = self.features[backend.to_numpy(self.document_rows[stale])]
            answers = backend.to_numpy(self.state.answers[stale])
            self._probabilities[stale] = backend.array(self._belief.probabilities(features, answers))
            self._stale[stale] = False
        return observations | {"belief": backend.take(self._probabilities, rows)}

    def _questions_asked(self) -> Array:
        return self.backend.array(self.counts()["questions"], self.backend.real)

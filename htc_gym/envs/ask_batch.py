"""A batch of episodes in which the agent may ask a simulated reviewer."""

from htc_gym.envs.asking import AskRules, AskState, document_keys, simulated_answers
from htc_gym.envs.batch import EpisodeBatch
from htc_gym.envs.task import Task
from htc_gym.utils.arrays import Array, Backend, RaggedRows

# A smaller batch is seldom run for long enough to earn back the loading of numba, and the compiling on first use.
FEWEST_COMPILED = 128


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
        answers = simulated_answers(self._truths[asking, labels], self._keys[asking], labels, self.ask.error)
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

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
    if backend.device is not None or task.config.reward.function is not None or episodes < FEWEST_COMPILED:
        return EpisodeBatch(task, split, backend)
    from htc_gym.envs.compiled_batch import CompiledBatch

    return CompiledBatch(task, split)


class AskBatch(EpisodeBatch):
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
        keys = document_keys(document_rows) if keys is None else keys
        self._truths, self._keys = self.all_truths.dense(document_rows), self.backend.copy(keys)
        # The belief is slow beside a step, so it is computed only for rows that have changed and are looked at.
        self._probabilities = self.backend.zeros(self.gold.shape if self._belief else 0, self.backend.xp.float32)
        self._stale = ~self.state.done

    def restart(self, rows: Array, document_rows: Array, keys: Array = None) -> None:
        super().restart(rows, document_rows)
        keys = document_keys(document_rows) if keys is None else keys
        self._truths[rows], self._keys[rows], self._stale[rows] = self.all_truths.dense(document_rows), keys, True

    def step(self, actions: Array) -> tuple[Array, Array]:
        before = self._spent()
        rewards, illegal = super().step(actions)
        return rewards - self.ask.cost * (self._spent() - before), illegal

    def advance(self, rows: Array, actions: Array, legal: Array = None) -> None:
        legal = self.rules.legal(self.state, rows, actions) if legal is None else legal
        asks = legal & (actions > self.rules.stop)
        asking, labels = rows[asks], actions[asks] - self.rules.stop - 1
        answers = simulated_answers(self._truths[asking, labels], self._keys[asking], labels, self.ask.error)
        self.rules.record(self.state, asking, labels, answers)
        self._stale[asking] = True
        super().advance(rows[~asks], actions[~asks], legal[~asks])

    def returns(self) -> Array:
        return self.scores() - self.ask.cost * self._spent()

    def counts(self) -> dict[str, Array]:
        return {"questions": self.ask.budget - self.state.questions_left}

    def observe(self, rows: Array | None = None) -> dict[str, Array]:
        observations, backend = super().observe(rows), self.backend
        if self._belief is None:
            return observations
        rows = self.rows if rows is None else rows
        if len(stale := rows[self._stale[rows]]):
            documents, answers = (backend.to_numpy(part[stale]) for part in (self.document_rows, self.state.answers))
            self._probabilities[stale] = backend.array(self._belief.probabilities(self.features[documents], answers))
            self._stale[stale] = False
        return observations | {"belief": backend.take(self._probabilities, rows)}

    def _spent(self) -> Array:
        return self.backend.array(self.counts()["questions"], self.backend.real)

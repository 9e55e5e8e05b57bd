"""Scoring any policy on a split."""

from collections.abc import Callable, Mapping

from scipy import sparse

from htc_gym.envs.batch import EpisodeBatch
from htc_gym.metrics import score_predictions


def score_episodes(env: EpisodeBatch, play: Callable[[EpisodeBatch], None], batch_size: int) -> dict[str, float]:
    """The metrics and the mean return of one episode on each document. `play` finishes the episodes that are begun."""
    rows, total = env.backend.arange(len(env.documents)), 0.0
    placed, gold = [], []
    for start in range(0, len(rows), batch_size):
        env.start(rows[start : start + batch_size])
        play(env)
        total += float(env.scores().sum())
        placed.append(sparse.csr_array(env.backend.to_numpy(env.state.placed)))
        gold.append(sparse.csr_array(env.backend.to_numpy(env.gold)))
    return score_predictions(sparse.vstack(placed), sparse.vstack(gold)) | {"mean_reward": total / len(rows)}


def describe_scores(scores: Mapping[str, float]) -> str:
    return "Micro-F1 {micro_f1:.3f}, Macro-F1 {macro_f1:.3f}, Samples-F1 {samples_f1:.3f}".format_map(scores)


def eval_tags(scores: Mapping[str, float]) -> dict[str, float]:
    """Dev scores under the TensorBoard tags that every agent shares."""
    return {f"eval/{name}": value for name, value in scores.items()}

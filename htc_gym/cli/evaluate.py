"""`htc-gym evaluate`."""

import json
from pathlib import Path
from typing import Any

import click

from htc_gym.cli.shared import PATH, json_option, score_table, scoring_options, torchrun_group, typed_flags
from htc_gym.utils.processes import is_main_process
from htc_gym.utils.progress import count_documents, log


@click.command()
@click.argument("run", type=PATH)
@click.argument("data", required=False)
@click.option(
    "--precision",
    "promises",
    type=float,
    multiple=True,
    metavar="P",
    help="Also print how this promise of `predict` turns out. May be repeated.",
)
@click.option(
    "--top-k",
    "depths",
    type=click.IntRange(min=1),
    multiple=True,
    metavar="K",
    help="The k of precision, recall and nDCG at k. May be repeated. The default is 1, 3 and 5.",
)
@click.option(
    "--leave-out",
    multiple=True,
    metavar="LABEL",
    help="A label that the ranking measures do not count, such as a root that all documents have. May be repeated.",
)
@json_option
@scoring_options
def evaluate(
    run: Path,
    data: str | None,
    split: str | None,
    promises: tuple[float, ...],
    depths: tuple[int, ...],
    leave_out: tuple[str, ...],
    as_json: bool,
    device: str | None,
    trust_code: bool,
    model_folder: Path | None,
    **flags: Any,
) -> None:
    """Score RUN on DATA, or on the data that it was trained on."""
    from htc_gym.evaluation.held_out import TrainingOverlap, split_to_score
    from htc_gym.evaluation.promises import USUAL_PROMISES, PromiseTally, promise_table
    from htc_gym.model.model import Model
    from htc_gym.model.scoring import USUAL_DEPTHS, RankingScorer

    with torchrun_group(device):
        model = Model.load(run, device or "auto", trust_code, model_folder)
        config = model.agent.config
        name, parts, gold_taxonomy = split_to_score(model, data, split, typed_flags(flags))
        if data is None and config.refit and name in config.learned_splits:
            log.warning(
                "This run was refitted on %s, so these are training scores. Its run.json has fair ones%s",
                "all its data" if config.refit is True else "train and dev",
                ". `train --refit-dev` leaves the test split out" if config.refit is True else "",
            )
        ranking = RankingScorer(model, gold_taxonomy, depths or USUAL_DEPTHS, leave_out)
        tally, overlap = model.new_tally(gold_taxonomy), TrainingOverlap(model)
        promised = PromiseTally(model, promises or (USUAL_PROMISES if model.dev_record and not as_json else ()))
        for part in count_documents(parts, "scoring"):
            found = ranking.predict(part, config.ask)
            tally.add(found.predicted, found.gold, found.questions.sum())
            if promised.has_any:
                promised.add(
                    part, found if config.ask is None else model.predict_with_gold(part, gold_taxonomy=gold_taxonomy)
                )
            overlap.add(part.documents)
        log.info("Scored %d documents", tally.documents)
        overlap.report(is_own_data=data is None)
        if not is_main_process():
            return
        scores = tally.scores() | ranking.scores() | overlap.scores()
        if as_json:
            click.echo(json.dumps(scores | ({"promises": promised.scores()} if promises else {})))
            return
        tables = [score_table({name: scores}), _ranking_table(name, scores, depths or USUAL_DEPTHS)]
        if "trained_on" in scores:
            tables.append(f"The run was trained on {scores['trained_on']:,} of these documents.")
        if promises or promised.has_any:
            tables.append(promise_table(promised.scores()))
        click.echo("\n\n".join(tables))


def _ranking_table(split: str, scores: dict[str, float], depths: tuple[int, ...]) -> str:
    ascending = sorted(set(depths))
    columns = {f"P@{k}": f"precision_at_{k}" for k in ascending}
    columns |= {f"nDCG@{k}": f"ndcg_at_{k}" for k in ascending if k > 1}  # At 1 it equals the precision.
    columns |= {"MRR": "mrr", "Micro-AP": "micro_average_precision"}
    width = 2 + max(map(len, columns))
    header = " " * len(split) + "".join(title.rjust(width) for title in columns)
    row = split + "".join(f"{scores[key]:.4f}".rjust(width) for key in columns.values())
    return f"{header}\n{row}"

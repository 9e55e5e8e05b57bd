"""The commands that score one run: `evaluate` and `report`."""

import json
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from htc_gym.cli.options import PATH, json_option, scoring_options, settings_files, typed_flags
from htc_gym.cli.shared import aligned, describe_run, fast_imports, torchrun_group
from htc_gym.utils.errors import InputError
from htc_gym.utils.processes import is_main_process
from htc_gym.utils.progress import count_documents, log

if TYPE_CHECKING:
    import numpy as np

    from htc_gym.model.model import Model, PredictionsWithGold

_REPORTED_PROMISES = (0.5, 0.7, 0.8, 0.85, 0.9, 0.95, 0.98, 0.99)


@click.command()
@click.argument("run", type=PATH)
@click.argument("data", required=False)
@click.option("--out", required=True, type=PATH, metavar="FILE", help="An .html page, or a .json file of its figures.")
@scoring_options
def report(
    run: Path,
    data: str | None,
    out: Path,
    split: str | None,
    device: str | None,
    trust_code: bool,
    model_folder: Path | None,
    **flags: Any,
) -> None:
    """Show where RUN is right and wrong on DATA, or on the data that it was trained on."""
    from htc_gym.io.output import is_stream, write_output

    is_page = out.suffix.lower() in (".html", ".htm")
    is_json = out.suffix.lower() == ".json"
    if not (is_page or (is_json and not out.exists()) or is_stream(out)):
        raise InputError(f"{out}: --out must end in .html, or be a new .json file")

    from htc_gym.config.layering import settings_for
    from htc_gym.config.settings import TrainConfig
    from htc_gym.corpus import Split
    from htc_gym.evaluation.held_out import TrainingOverlap, split_to_score
    from htc_gym.evaluation.promises import PromiseTally
    from htc_gym.evaluation.reports import break_down, run_page
    from htc_gym.model.model import Model
    from htc_gym.model.scoring import RankingScorer
    from htc_gym.model.sources import input_files
    from htc_gym.runs.folder import run_files
    from htc_gym.runs.guard import require_safe_output
    from htc_gym.utils.validation import validate

    model = Model.load(run, device or "auto", trust_code, model_folder)
    config = model.config
    given = [] if data is None else input_files(validate(TrainConfig, settings_for(data)))
    require_safe_output(out, [*given, *settings_files(data), *run_files(run), *input_files(config)])
    name, parts, gold_taxonomy = split_to_score(model, data, split, typed_flags(flags))
    scored = Split.join(list(parts))
    ranking = RankingScorer(model, gold_taxonomy)
    outcome = ranking.predict(scored)
    overlap = TrainingOverlap(model)
    overlap.add(scored.documents)
    overlap.report(is_own_data=data is None)
    promised = PromiseTally(model, _REPORTED_PROMISES)
    promised.add(scored, outcome)

    figures: dict[str, Any] = break_down(outcome, _popularity(model, outcome), config.ordered)
    figures["promises"] = promised.scores()
    figures["scores"] |= ranking.scores() | overlap.scores()
    if is_json:
        content = json.dumps(figures, indent=2)
    else:
        content = run_page(run, model, name, scored.documents, outcome, figures)
    write_output(out, content.encode(errors="replace"))
    log.info("Wrote %s", out)


def _popularity(model: "Model", outcome: "PredictionsWithGold") -> "np.ndarray":
    """Return how many training documents have each label. Without the training data, the scored documents count."""
    import numpy as np

    from htc_gym.evaluation.held_out import held_out

    label_count = len(outcome.taxonomy)
    if model.documents is None:
        with suppress(InputError):
            _, (train,), taxonomy = held_out(model.config, outcome.taxonomy, model.text_columns, None, "train", {})
            return taxonomy.close(train.gold).sum(axis=0)[:label_count]
    else:
        counts = model.taxonomy.close(model.documents.gold("train")).sum(axis=0)
        if counts.any():
            return np.pad(counts, (0, label_count - len(counts)))
    return outcome.gold.sum(axis=0)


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
    with fast_imports():
        from htc_gym.evaluation.held_out import TrainingOverlap, split_to_score
        from htc_gym.evaluation.promises import USUAL_PROMISES, PromiseTally, promise_table
        from htc_gym.model.model import Model
        from htc_gym.model.scoring import USUAL_DEPTHS, RankingScorer

    with torchrun_group(device):
        model = Model.load(run, device or "auto", trust_code, model_folder)
        config = model.config
        name, parts, gold_taxonomy = split_to_score(model, data, split, typed_flags(flags))
        if data is None and config.refit and name in config.learned_splits:
            _warn_of_refit(has_seen_test=config.refit is True)
        depths = depths or USUAL_DEPTHS
        precisions = promises
        if not promises and model.dev_record is not None and not as_json:
            precisions = USUAL_PROMISES

        ranking = RankingScorer(model, gold_taxonomy, depths, leave_out)
        tally = model.new_tally(gold_taxonomy)
        overlap = TrainingOverlap(model)
        promised = PromiseTally(model, precisions)
        for part in count_documents(parts, "scoring"):
            outcome = ranking.predict(part, config.ask)
            tally.add(outcome.predicted, outcome.gold, outcome.questions.sum())
            if promised.has_any and config.ask is not None:
                outcome = model.predict_with_gold(part, gold_taxonomy=gold_taxonomy)  # A promise asks no questions.
            promised.add(part, outcome)
            overlap.add(part.documents)
        log.info("Scored %d documents", tally.documents)
        overlap.report(is_own_data=data is None)
        if not is_main_process():
            return
        scores = tally.scores() | ranking.scores() | overlap.scores()
        if as_json:
            of_promises = {"promises": promised.scores()} if promises else {}
            click.echo(json.dumps(scores | of_promises))
            return
        tables = [describe_run({name: scores}), _ranking_table(name, scores, depths)]
        if "trained_on" in scores:
            tables.append(f"The run was trained on {scores['trained_on']:,} of these documents.")
        if promises or promised.has_any:
            tables.append(promise_table(promised.scores()))
        click.echo("\n\n".join(tables))


def _warn_of_refit(has_seen_test: bool) -> None:
    message = "This run was refitted on %s, so these are training scores. Its run.json has fair ones"
    if has_seen_test:
        log.warning(f"{message}. `train --refit-dev` leaves the test split out", "all its data")
    else:
        log.warning(message, "train and dev")


def _ranking_table(split: str, scores: dict[str, float], depths: tuple[int, ...]) -> str:
    ascending = sorted(set(depths))
    columns = {f"P@{k}": f"precision_at_{k}" for k in ascending}
    columns |= {f"nDCG@{k}": f"ndcg_at_{k}" for k in ascending if k > 1}  # At 1 it equals the precision.
    columns |= {"MRR": "mrr", "Micro-AP": "micro_average_precision"}
    cells = [f"{scores[key]:.4f}" for key in columns.values()]
    return "\n".join(aligned({"": list(columns), split: cells}))

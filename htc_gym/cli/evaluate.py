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
@json_option
@scoring_options
def evaluate(
    run: Path,
    data: str | None,
    split: str | None,
    promises: tuple[float, ...],
    as_json: bool,
    device: str | None,
    trust_code: bool,
    model_folder: Path | None,
    **flags: Any,
) -> None:
    """Score RUN on DATA, or on the data that it was trained on."""
    from htc_gym.pipeline.held_out import TrainingOverlap, split_to_score
    from htc_gym.pipeline.model import Model
    from htc_gym.review.promise_scores import USUAL_PROMISES, PromiseTally, promise_table

    with torchrun_group(device):
        model = Model.load(run, device or "auto", trust_code, model_folder)
        config = model.agent.config
        name, parts, wider = split_to_score(model, data, split, typed_flags(flags))
        if data is None and config.refit:
            log.warning(
                "This run was refitted on all its data, so these are training scores. Its run.json has fair ones"
            )
        tally, overlap = model.new_tally(wider), TrainingOverlap(model.results)
        promised = PromiseTally(model, promises or (USUAL_PROMISES if model.record and not as_json else ()))
        for part in count_documents(parts, "scoring"):
            found = model.predict_with_gold(part, wider=wider, ask=config.ask)
            tally.add(found.predicted, found.gold, found.questions.sum())
            if promised.has_any:
                promised.add(part, found if config.ask is None else model.predict_with_gold(part, wider=wider))
            overlap.add(part.documents)
        log.info("Scored %d documents", tally.documents)
        overlap.report(is_own_data=data is None)
        if not is_main_process():
            return
        if as_json:
            click.echo(json.dumps(tally.scores() | ({"promises": promised.scores()} if promises else {})))
            return
        click.echo(score_table({name: tally.scores()}))
        if promises or promised.has_any:
            # Unless it was asked for, this goes to standard error, since programs read the scores from standard output.
            click.echo(f"\n{promise_table(promised.scores())}", err=not promises)

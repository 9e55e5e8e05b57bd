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
@json_option
@scoring_options
def evaluate(
    run: Path,
    data: str | None,
    split: str | None,
    as_json: bool,
    device: str | None,
    trust_code: bool,
    model_folder: Path | None,
    **flags: Any,
) -> None:
    """Score RUN on DATA, or on the data that it was trained on."""
    from htc_gym.metrics import Tally
    from htc_gym.pipeline.held_out import TrainingOverlap, held_out
    from htc_gym.pipeline.model import Model

    with torchrun_group(device):
        model = Model.load(run, device or "auto", trust_code, model_folder)
        config = model.agent.config
        name, parts, wider = held_out(config, model.taxonomy, model.text_columns, data, split, typed_flags(flags))
        if data is None and config.refit:
            log.warning(
                "This run was refitted on all its data, so these are training scores. Its run.json has fair ones"
            )
        tally, overlap = Tally(len(wider), config.ordered), TrainingOverlap(model.results)
        for part in count_documents(parts, "scoring"):
            tally.add(*model.predict_with_gold(part, wider=wider)[:2])
            overlap.add(part.documents)
        log.info("Scored %d documents", tally.documents)
        overlap.report(is_own_data=data is None)
        if is_main_process():
            click.echo(json.dumps(tally.scores()) if as_json else score_table({name: tally.scores()}))

"""`htc-gym evaluate`."""

import json
from pathlib import Path
from typing import Any

import click

from htc_gym.cli.shared import PATH, given, json_option, score_table, scoring_options, sharing
from htc_gym.processes import is_first
from htc_gym.progress import count_documents, log


@click.command()
@click.argument("run", type=PATH)
@click.argument("data", required=False)
@json_option
@scoring_options
def evaluate(
    run: Path, data: str | None, split: str | None, as_json: bool, device: str | None, trust_code: bool, **flags: Any
) -> None:
    """Score RUN on DATA, or on the data that it was trained on."""
    from htc_gym.agents.held_out import held_out
    from htc_gym.agents.model import Model
    from htc_gym.metrics import Tally

    with sharing(device):
        model = Model.load(run, device or "auto", trust_code)
        config = model.agent.config
        name, parts, wider = held_out(config, model.taxonomy, model.text_columns, data, split, given(flags))
        if data is None and config.refit:
            log.warning(
                "This run was refitted on all its data, so these are training scores. Its run.json has fair ones"
            )
        tally = Tally(len(wider), config.ordered)
        for part in count_documents(parts, "scoring"):
            tally.add(*model.judge(part, wider=wider)[:2])
        log.info("Scored %d documents", tally.documents)
        if is_first():
            click.echo(json.dumps(tally.scores()) if as_json else score_table({name: tally.scores()}))

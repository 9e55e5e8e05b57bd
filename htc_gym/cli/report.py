"""`htc-gym report`."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from htc_gym.cli.shared import PATH, scoring_options, typed_flags
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log


@click.command()
@click.argument("run", type=PATH)
@click.argument("data", required=False)
@click.option("--out", required=True, type=PATH, metavar="FILE", help="An .html page, or a .json file of its figures.")
@scoring_options
def report(
    run: Path, data: str | None, out: Path, split: str | None, device: str | None, trust_code: bool, **flags: Any
) -> None:
    """Show where RUN is right and wrong on DATA, or on the data that it was trained on."""
    if out.suffix.lower() not in (".html", ".htm", ".json") or (out.suffix.lower() == ".json" and out.exists()):
        raise InputError(f"{out}: --out must end in .html, or be a new .json file")

    from htc_gym.analysis.breakdown import break_down
    from htc_gym.analysis.pages import run_page
    from htc_gym.corpus import Split
    from htc_gym.formats.output import write_atomically
    from htc_gym.pipeline.held_out import held_out
    from htc_gym.pipeline.model import Model

    model = Model.load(run, device or "auto", trust_code)
    config = model.agent.config
    name, parts, wider = held_out(config, model.taxonomy, model.text_columns, data, split, typed_flags(flags))
    scored = Split.join(list(parts))
    outcome = model.predict_with_gold(scored, wider=wider)
    # Without the training data, the scored documents say how popular each label is.
    popularity = outcome.gold.sum(axis=0)
    with suppress(InputError):
        _, (train,), its_taxonomy = held_out(config, wider, model.text_columns, None, "train", {})
        popularity = its_taxonomy.close(train.gold).sum(axis=0)[: len(wider)]
    found = break_down(outcome, popularity, config.ordered)
    is_json = out.suffix.lower() == ".json"
    content = json.dumps(found, indent=2) if is_json else run_page(run, model, name, scored.documents, outcome, found)
    write_atomically(out, content.encode(errors="replace"))
    log.info("Wrote %s", out)

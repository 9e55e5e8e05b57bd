"""`htc-gym report`."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from htc_gym.cli.shared import PATH, scoring_options, settings_files, typed_flags
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log

_PROMISES = (0.5, 0.7, 0.8, 0.85, 0.9, 0.95, 0.98, 0.99)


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

    is_json = out.suffix.lower() == ".json"
    if not (out.suffix.lower() in (".html", ".htm") or (is_json and not out.exists()) or is_stream(out)):
        raise InputError(f"{out}: --out must end in .html, or be a new .json file")

    import numpy as np

    from htc_gym.config.definitions import settings_for
    from htc_gym.config.settings import TrainConfig
    from htc_gym.corpus import Split
    from htc_gym.evaluation.breakdown import break_down
    from htc_gym.evaluation.held_out import TrainingOverlap, held_out, split_to_score
    from htc_gym.evaluation.pages import run_page
    from htc_gym.evaluation.promises import PromiseTally
    from htc_gym.model.model import Model
    from htc_gym.model.scoring import RankingScorer
    from htc_gym.model.sources import input_files
    from htc_gym.runs.folder import run_files
    from htc_gym.runs.guard import require_safe_output
    from htc_gym.utils.validation import validate

    model = Model.load(run, device or "auto", trust_code, model_folder)
    config = model.agent.config
    given = [] if data is None else input_files(validate(TrainConfig, settings_for(data)))
    require_safe_output(out, [*given, *settings_files(data), *run_files(run), *input_files(config)])
    name, parts, gold_taxonomy = split_to_score(model, data, split, typed_flags(flags))
    scored = Split.join(list(parts))
    ranking, overlap = RankingScorer(model, gold_taxonomy), TrainingOverlap(model)
    outcome = ranking.predict(scored)
    overlap.add(scored.documents)
    overlap.report(is_own_data=data is None)
    # Without the training data, the scored documents say how popular each label is.
    popularity = outcome.gold.sum(axis=0)
    if model.documents is not None:
        trained = model.taxonomy.close(model.documents.gold("train")).sum(axis=0)
        popularity = np.pad(trained, (0, len(gold_taxonomy) - len(trained))) if trained.any() else popularity
    else:
        with suppress(InputError):
            _, (train,), its_taxonomy = held_out(config, gold_taxonomy, model.text_columns, None, "train", {})
            popularity = its_taxonomy.close(train.gold).sum(axis=0)[: len(gold_taxonomy)]
    promised = PromiseTally(model, _PROMISES)
    promised.add(scored, outcome)
    found: dict[str, Any] = break_down(outcome, popularity, config.ordered) | {"promises": promised.scores()}
    found["scores"] |= ranking.scores() | overlap.scores()
    content = json.dumps(found, indent=2) if is_json else run_page(run, model, name, scored.documents, outcome, found)
    write_output(out, content.encode(errors="replace"))
    log.info("Wrote %s", out)

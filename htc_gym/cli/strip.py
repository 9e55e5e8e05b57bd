"""`htc-gym strip`."""

from pathlib import Path

import click

from htc_gym.cli.shared import PATH, loading_options, score_table
from htc_gym.utils.progress import log


@click.command()
@click.argument("run", type=PATH)
@click.option("--out", required=True, type=PATH, metavar="RUN2", help="The run folder to create.")
@loading_options
def strip(run: Path, out: Path, device: str | None, trust_code: bool, model_folder: Path | None) -> None:
    """Make a copy of RUN to share, which holds nothing of any single document.

    It is trained again on RUN's documents, with keep_documents=false. RUN stays as it is: keep it for updates.
    """
    from htc_gym.runs.folder import require_unused
    from htc_gym.runs.lock import locked

    with locked(out):
        require_unused(out)

        from htc_gym.model.model import Model
        from htc_gym.training.retrain import stripped

        model = Model.load(run, device or "auto", trust_code, model_folder)
        copy = stripped(model)
        copy.write(out)
    if model.results.test and copy.results.test:
        click.echo(score_table({"test, before": model.results.test, "test, after": copy.results.test}))
    log.info("Saved the run in %s", out)

"""`htc-gym explain`."""

import json
from pathlib import Path

import click

from htc_gym.cli.shared import PATH, json_option, loading_options
from htc_gym.utils.progress import printable


@click.command()
@click.argument("run", type=PATH)
@click.argument("text")
@click.argument("text_pair", default="")
@json_option
@loading_options
def explain(
    run: Path, text: str, text_pair: str, as_json: bool, device: str | None, trust_code: bool, model_folder: Path | None
) -> None:
    """Show how RUN labels TEXT: each step's choices with their probabilities, and why it stopped."""
    from htc_gym.envs.render import describe
    from htc_gym.evaluation import explanation
    from htc_gym.io.documents.in_memory import documents_of
    from htc_gym.model.model import Model

    model = Model.load(run, device or "auto", trust_code, model_folder)
    found = explanation.explain(model, documents_of([(text, text_pair)], model.agent.config))
    if as_json:
        click.echo(json.dumps(found))
        return

    def title(label: str | None) -> str:
        return "STOP" if label is None else describe(model.taxonomy, model.taxonomy.index[label])

    for number, step in enumerate(found["steps"], 1):
        notes = [f"with its ancestor {title(label)}" for label in step["ancestors"]]
        notes += [] if step["may_stop"] else ["min_labels rules out STOP"]
        click.echo(f"Step {number}: {title(step['chosen'])}" + "".join(f" ({note})" for note in notes))
        for choice in step["choices"]:
            click.echo(f"    {choice['probability']:6.1%}  {title(choice['label'])}")
    click.echo(f"It stopped because {printable(found['stopped'])}.\n\nThe chance that each label is right:")
    for label, score in found["scores"].items():
        click.echo(f"    {score:6.1%}  {title(label)}")

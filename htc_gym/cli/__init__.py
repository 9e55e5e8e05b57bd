"""The `htc-gym` command. Each subcommand imports the library only when it runs, so that `--help` is quick."""

import io
import logging
import sys
from typing import Any

import click

from htc_gym._version import __version__
from htc_gym.cli.compare import benchmark, compare, search
from htc_gym.cli.estimate import estimate, history
from htc_gym.cli.evaluate import evaluate, report
from htc_gym.cli.inspect import cache, inspect
from htc_gym.cli.labelling import audit, diff, pick
from htc_gym.cli.predict import explain, predict
from htc_gym.cli.review import review
from htc_gym.cli.serve import serve
from htc_gym.cli.train import strip, train, update
from htc_gym.utils.errors import InputError, is_out_of_memory
from htc_gym.utils.processes import torchrun_size
from htc_gym.utils.progress import log, printable

_FOR_FILING = [train, predict, review, serve, update, diff, pick, estimate, history, audit, strip]
_FOR_STUDYING = [evaluate, inspect, search, compare, benchmark, report, explain]


class _BadInput(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # A label may not fit a pipe's encoding on Windows.
        handler = logging.StreamHandler(sys.stderr)
        level = log.level
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly, as `htc-gym predict ... | head` needs.
        except (InputError, OSError, MemoryError, RuntimeError) as error:
            if is_out_of_memory(error):
                raise click.ClickException(printable(f"out of memory. {error}".strip())) from None
            if isinstance(error, RuntimeError):
                raise
            if isinstance(error, InputError):
                raise _BadInput(str(error)) from None  # It makes each of its lines printable itself.
            raise _BadInput(printable(str(error))) from None
        except click.UsageError as error:  # It may quote a file's name that the shell put in place of a `*`.
            raise click.UsageError(printable(error.format_message()), error.ctx) from None
        finally:
            log.removeHandler(handler)
            log.setLevel(level)


@click.group(
    cls=_Commands,
    commands=[*_FOR_FILING, *_FOR_STUDYING, cache],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__)
@click.pass_context
def main(context: click.Context) -> None:
    """File documents into a label hierarchy.

    DATA is an env id such as HTC-HPO-v0, an env definition (TOML), a corpus folder or one file.
    """
    if torchrun_size() > 1 and context.invoked_subcommand not in ("train", "predict", "evaluate"):
        raise InputError(
            f"{context.invoked_subcommand} runs in one process. Only train, predict and evaluate take torchrun"
        )

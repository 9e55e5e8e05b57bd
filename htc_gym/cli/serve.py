"""`htc-gym serve`."""

import threading
import webbrowser
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from htc_gym.cli.options import PATH, llm_options, loading_options, pop_llm, text_options, typed_flags
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log


@click.command()
@click.argument("run", type=PATH)
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path), required=False)
@click.option("--host", default="127.0.0.1", show_default=True, help="Any address but loopback needs a token.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 takes a free one.")
@click.option("--store", type=PATH, metavar="FILE", help="Keeps the answers. The default is RUN.review.sqlite.")
@click.option("--precision", default=0.95, show_default=True, help="For the files that are brought for review.")
@click.option("--token", envvar="HTC_GYM_TOKEN", show_envvar=True, help="A secret that every client must send.")
@click.option("--allow-host", multiple=True, metavar="NAME", help="A name that clients use for it. May be repeated.")
@click.option("--show-training-texts", is_flag=True, help="Let `why` give every client the nearest training texts.")
@click.option("--open", "opens_page", is_flag=True, help="Open the review page in a browser.")
@llm_options
@loading_options
@text_options
def serve(
    run: Path,
    file: Path | None,
    host: str,
    port: int,
    store: Path | None,
    precision: float,
    token: str | None,
    allow_host: tuple[str, ...],
    show_training_texts: bool,
    opens_page: bool,
    device: str | None,
    trust_code: bool,
    model_folder: Path | None,
    **flags: Any,
) -> None:
    """Serve predictions over HTTP, and a page on which people review documents.

    FILE is brought for review, as it could be on the page. The options for reading apply to it.

    With --llm, a language model first reviews what waits, in every file that is brought.
    """
    from htc_gym.server.access import Access

    access = Access(host, token, allow_host)
    for package in ("fastapi", "prometheus_client", "uvicorn"):
        if find_spec(package) is None:
            raise InputError(f'serve needs {package}, from the `serve` extra: pip install "htc-gym[serve]"')

    from htc_gym.io.options import ReadOptions
    from htc_gym.server import listening
    from htc_gym.server.app import make_app
    from htc_gym.server.service import Service
    from htc_gym.server.updating import Source
    from htc_gym.utils.validation import validate

    llm = pop_llm(flags)
    options = validate(ReadOptions, typed_flags(flags))
    if store is None:
        store = Path(f"{run.resolve()}.review.sqlite")
    source = Source(run, device or "auto", trust_code, model_folder)
    listening.tune_process()
    with (
        listening.listen(host, port) as listener,
        Service(source, store, precision, show_training_texts, llm) as service,
    ):
        page = listening.address_of(listener)
        if file is not None:
            page += f"#/jobs/{service.bring_once(file, options).id}"
        log.info("The review page is at %s", page)
        log.info("The answers are kept in %s. Ctrl-C stops the server", store)
        if opens_page:  # In a thread, since some browsers do not return until they are closed.
            threading.Thread(target=webbrowser.open, args=(page,), daemon=True).start()
        listening.run(make_app(service, access), listener)

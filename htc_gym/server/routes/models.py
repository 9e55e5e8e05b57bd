"""Predictions, the state of the server, updating the model, and going back to an earlier version."""

from typing import Annotated, Any

from fastapi import APIRouter, Request
from pydantic import ConfigDict, Field

from htc_gym._version import __version__
from htc_gym.corpus import Documents
from htc_gym.io.documents.table_rows import text_in
from htc_gym.model.options import PredictOptions
from htc_gym.server.access import MAX_TEXTS_IN_REQUEST, MAX_UPLOAD_BYTES
from htc_gym.server.errors import TooLarge
from htc_gym.server.routes import AppService, AsciiJson, Body
from htc_gym.utils.errors import InputError

predictions_router = APIRouter(tags=["Predictions"])
router = APIRouter(prefix="/v1", tags=["Models"])

_Texts = Annotated[list[str], Field(fail_fast=True)]


class PredictRequest(PredictOptions):
    model_config = ConfigDict(strict=True, json_schema_extra={"examples": [{"texts": ["A text to file"], "top_k": 3}]})

    texts: _Texts = Field(description=f"At most {MAX_TEXTS_IN_REQUEST:,}.")
    text_pairs: _Texts | None = Field(None, description="The second text of each, for a model of pairs.")
    ids: _Texts | None = Field(None, description="The default is each text's position.")


class Choice(Body):
    version: int = Field(description="0 is the run that the server was started with.")


@predictions_router.post("/v1/predict")
async def predict(body: PredictRequest, request: Request) -> AsciiJson:
    """Label texts. The reply is `{"predictions": [...]}`, with the objects that `htc-gym predict` prints.

    Under `why`, `nearest` is empty unless the server was started with `--show-training-texts`.
    """
    documents = _documents_in(body)
    if not len(documents):
        return AsciiJson({"predictions": []})
    options = PredictOptions(**{key: getattr(body, key) for key in PredictOptions.model_fields})
    predictions = await request.app.state.service.batcher.predict(documents, options)
    return AsciiJson({"predictions": predictions})


def _documents_in(body: PredictRequest) -> Documents:
    count = len(body.texts)
    if count > MAX_TEXTS_IN_REQUEST:
        raise TooLarge(f"a request may hold {MAX_TEXTS_IN_REQUEST:,} texts, which is the limit, and this has {count:,}")
    for name, values in (("text_pairs", body.text_pairs), ("ids", body.ids)):
        if values is not None and len(values) != count:
            raise InputError(f"there are {count} texts, but {len(values)} {name}")

    ids = body.ids
    if ids is None:
        ids = [str(position) for position in range(count)]
    texts = [text_in(text).strip() for text in body.texts]
    pairs = [text_in(text).strip() for text in body.text_pairs or []]
    documents = Documents(ids, texts, pairs if any(pairs) else None)
    documents.check_lengths("texts")
    return documents


@predictions_router.get("/health")
async def health() -> dict[str, Any]:
    """Say that the server is up. It needs no token."""
    return {"status": "ok", "version": __version__}


@router.get("/status")
def status(service: AppService) -> AsciiJson:
    """The model in use, and whether an update is under way.

    `questions` is `preparing`, `ready` or `none`. The first call starts preparing them, so that a server that only
    predicts never has to.
    """
    served = service.current()
    served.prepare_questions_in_background()
    return AsciiJson(
        {
            "run": service.name,
            "labels": len(service.labels.taxonomy),
            "version": served.version,
            "precision": service.precision,
            "upload_bytes": MAX_UPLOAD_BYTES,
            "questions": served.questions,
            "why_no_questions": served.why_no_questions,
            "updating": service.versions.is_updating,
            "failure": service.versions.failure or service.triage_worker.failure,
        }
    )


@router.get("/models")
def list_models(service: AppService) -> AsciiJson:
    """Every version, newest first. An update has held-out `scores`, and `changes` as `htc-gym diff` gives them."""
    return AsciiJson({"in_use": service.current().version, "models": service.versions.all()})


@router.post("/models", status_code=202)
def update_the_model(service: AppService) -> AsciiJson:
    """Start to learn from all the answers. The model in use goes on answering, until the new one takes its place."""
    service.start_update()
    return AsciiJson({"updating": True}, 202)


@router.put("/models/current")
def choose_a_model(body: Choice, service: AppService) -> AsciiJson:
    """Go back, or forward, to a version. The documents that no one has touched are triaged again."""
    service.choose_version(body.version)
    return AsciiJson({"in_use": body.version})

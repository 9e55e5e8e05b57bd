"""Predictions, and the routes by which other programs watch the server."""

from contextlib import aclosing
from typing import Annotated, Any, Self

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import ConfigDict, Field, model_validator
from starlette.requests import ClientDisconnect

from htc_gym._version import __version__
from htc_gym.corpus import Documents
from htc_gym.io.documents.in_memory import documents_in_records
from htc_gym.io.documents.table_rows import text_in
from htc_gym.model.options import PredictOptions
from htc_gym.server.access import MAX_REPLY_BYTES, MAX_TEXTS_IN_REQUEST
from htc_gym.server.errors import TooLarge
from htc_gym.server.routes import AsciiJson, encoded
from htc_gym.server.routes.replies import Health, Predictions
from htc_gym.server.service import Service
from htc_gym.utils.errors import InputError

router = APIRouter(tags=["Predictions"])

_Texts = Annotated[list[str], Field(fail_fast=True)]
_Records = Annotated[list[dict[str, Any]], Field(fail_fast=True)]
# A smaller body is read sooner than a thread could be started on it.
_BYTES_WORTH_A_THREAD = 20_000


class PredictRequest(PredictOptions):
    model_config = ConfigDict(strict=True, json_schema_extra={"examples": [{"texts": ["A text to file"], "top_k": 3}]})

    texts: _Texts | None = Field(None, description=f"The documents, at most {MAX_TEXTS_IN_REQUEST:,}.")
    records: _Records | None = Field(
        None, description="In place of `texts`: objects with the columns that the run was trained on, and any `id`."
    )
    text_pairs: _Texts | None = Field(None, description="The second text of each of `texts`, for a model of pairs.")
    ids: _Texts | None = Field(None, description="The default is a record's own id, or else each document's position.")

    @model_validator(mode="after")
    def _has_one_kind_of_document(self) -> Self:
        if (self.texts is None) == (self.records is None):
            raise ValueError("give either texts or records")
        if self.records is not None and self.text_pairs is not None:
            raise ValueError("text_pairs go with texts. A record has its second text in a column")
        return self


@router.post("/v1/predict", response_model=Predictions)
async def predict(body: PredictRequest, request: Request) -> Response:
    """Label documents. The predictions are the objects that `htc-gym predict` prints.

    Under `why`, `nearest` is empty unless the server was started with `--show-training-texts`.
    """
    service: Service = request.app.state.service
    if len(await request.body()) < _BYTES_WORTH_A_THREAD:
        documents = _documents_in(body, service)
    else:
        documents = await run_in_threadpool(_documents_in, body, service)
    if not len(documents):
        return AsciiJson({"predictions": []})

    options = PredictOptions(**{key: getattr(body, key) for key in PredictOptions.model_fields})
    lines: list[bytes] = []
    size = 0
    async with aclosing(service.predictor.predict(documents, options)) as parts:
        async for predictions in parts:
            request.app.state.metrics.predictions.inc(len(predictions))
            part = list(map(encoded, predictions))
            lines += part
            size += sum(map(len, part))
            if size > MAX_REPLY_BYTES:
                raise TooLarge(f"the reply would pass {MAX_REPLY_BYTES:,} bytes. Ask for fewer texts or labels")
            if len(lines) < len(documents) and await request.is_disconnected():
                raise ClientDisconnect
    return Response(b'{"predictions":[' + b",".join(lines) + b"]}", media_type="application/json")


def _documents_in(body: PredictRequest, service: Service) -> Documents:
    count = len(body.records or body.texts or [])
    if count > MAX_TEXTS_IN_REQUEST:
        raise TooLarge(f"a request may hold {MAX_TEXTS_IN_REQUEST:,} texts, which is the limit, and this has {count:,}")
    for name, values in (("text_pairs", body.text_pairs), ("ids", body.ids)):
        if values is not None and len(values) != count:
            raise InputError(f"there are {count} texts, but {len(values)} {name}")

    if body.records:
        read = documents_in_records(body.records, service.current().model.text_columns)
        if len(read) != count:
            raise InputError(f"there are {count} records, but {len(read)} documents. Leave out all but the text and id")
        documents = Documents(body.ids or read.ids, read.texts, read.text_pairs)
    else:
        texts = [text_in(text).strip() for text in body.texts or []]
        pairs = [text_in(text).strip() for text in body.text_pairs or []]
        documents = Documents.of_texts(body.ids or [str(position) for position in range(count)], texts, pairs)
    documents.check_lengths("texts")
    return documents


@router.get("/health", response_model=Health)
async def health() -> AsciiJson:
    """Say that the server is up. It needs no token."""
    return AsciiJson(Health(status="ok", version=__version__))


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(request: Request) -> Response:
    """Requests, their times, documents by state and the version in use, in Prometheus's format."""
    return Response(generate_latest(request.app.state.metrics.registry), media_type=CONTENT_TYPE_LATEST)

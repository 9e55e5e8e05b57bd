"""`POST /v1/predict` and `GET /health`."""

from typing import Annotated, Any

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse
from pydantic import ConfigDict, Field

from htc_gym._version import __version__
from htc_gym.corpus import Documents
from htc_gym.io.documents.table_rows import text_in
from htc_gym.model.options import PredictOptions
from htc_gym.server import limits
from htc_gym.server.errors import TooLarge
from htc_gym.server.routes.shared import AsciiJson
from htc_gym.utils.errors import InputError

router = APIRouter(tags=["Predictions"])

_Texts = Annotated[list[str], Field(fail_fast=True)]


class PredictRequest(PredictOptions):
    model_config = ConfigDict(strict=True, json_schema_extra={"examples": [{"texts": ["A text to file"], "top_k": 3}]})

    texts: _Texts = Field(description=f"At most {limits.TEXTS_IN_REQUEST:,}.")
    text_pairs: _Texts | None = Field(None, description="The second text of each, for a model of pairs.")
    ids: _Texts | None = Field(None, description="The default is each text's position.")


@router.post("/v1/predict")
async def predict(body: PredictRequest, request: Request) -> JSONResponse:
    """Label texts. The reply is `{"predictions": [...]}`, with the objects that `htc-gym predict` prints.

    Under `why`, `nearest` is empty unless the server was started with `--show-training-texts`.
    """
    if (count := len(body.texts)) > limits.TEXTS_IN_REQUEST:
        raise TooLarge(
            f"a request may hold {limits.TEXTS_IN_REQUEST:,} texts, which is the limit, and this has {count:,}"
        )
    for name, column in (("text_pairs", body.text_pairs), ("ids", body.ids)):
        if column is not None and len(column) != count:
            raise InputError(f"there are {count} texts, but {len(column)} {name}")
    texts, pairs = ([text_in(text).strip() for text in column or []] for column in (body.texts, body.text_pairs))
    documents = Documents(body.ids or [*map(str, range(count))], texts, pairs if any(pairs) else None)
    documents.check_lengths("texts")
    options = PredictOptions(**{key: getattr(body, key) for key in PredictOptions.model_fields})
    found = await request.app.state.service.batcher.predict(documents, options) if count else []
    return AsciiJson({"predictions": found})


@router.get("/health")
async def health() -> dict[str, Any]:
    """Say that the server is up. It needs no token."""
    return {"status": "ok", "version": __version__}

"""Bringing a file, and seeing first how it would be read."""

import re
from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, ConfigDict, Field

from htc_gym.io.detect.readings import Ambiguous
from htc_gym.io.options import ReadOptions
from htc_gym.server.routes import AppService, AsciiJson, on_whole_file
from htc_gym.server.routes.replies import Column, JobSummary, Preview, Reading, job_json
from htc_gym.server.service import Service
from htc_gym.server.uploads import FirstRows, first_rows
from htc_gym.utils.errors import InputError
from htc_gym.utils.validation import validate

router = APIRouter(prefix="/v1", tags=["Jobs"])

_EXAMPLE_FILE = "A first text to file\nA second one\nAnd a third\n"
_FILE_CONTENT = {"application/octet-stream": {"schema": {"format": "binary"}, "example": _EXAMPLE_FILE}}
_FILE_BODY = {"requestBody": {"required": True, "description": "The file itself.", "content": _FILE_CONTENT}}
_ROWS_SHOWN = 5
_COLUMNS_SHOWN = 60
_CHARACTERS_SHOWN = 200
_READINGS_SHOWN = 10


class Upload(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str = Field(
        min_length=1,
        max_length=255,
        description="The file's name, whose ending tells its format.",
        examples=["practice.txt"],
    )
    precision: float | None = Field(None, description="From 0.01 to under 1. The default is the server's.")
    text_column: list[str] = Field([], description="The columns that make the text. This and all below are detected.")
    pair_column: str | None = Field(None, description="The column of second texts, for a model of pairs.")
    id_column: str | None = Field(None, description="The column of ids.")
    label_column: list[str] = Field(
        [], description="Where a partly labelled sheet has its labels. `none` ignores them."
    )
    header_row: int | None = Field(None, description="The line that has the titles, or 0 for none.")
    delimiter: str | None = Field(None, description="The character between cells, or `tab`.")
    sheet: list[str] = Field([], description="The sheets of a workbook to read.")
    first_index: int | None = Field(None, description="Whether the features of an svmlight file count from 0 or 1.")
    encoding: str | None = Field(None, description="Such as `utf-8` or `cp1252`.")
    format: str | None = Field(None, description="Such as `csv`, `xlsx`, `json` or `lines`.")

    def options(self) -> ReadOptions:
        return validate(ReadOptions, self.model_dump(exclude={"name", "precision"}, exclude_defaults=True))


@router.post("/previews", response_model=Preview, openapi_extra=_FILE_BODY)
async def preview_a_file(upload: Annotated[Upload, Query()], request: Request, service: AppService) -> AsciiJson:
    """Read a file as `POST /v1/jobs` would, and keep nothing. One that cannot be read has a `problem`."""
    content = await _content(upload, request)
    return AsciiJson(await on_whole_file(request, lambda: _preview(service, upload.name, content, upload.options())))


@router.post("/jobs", status_code=201, response_model=JobSummary, openapi_extra=_FILE_BODY)
async def bring_a_file(upload: Annotated[Upload, Query()], request: Request, service: AppService) -> AsciiJson:
    """The body is any file that `htc-gym predict` reads. The job is ready when `sorted` reaches `documents`."""
    options = upload.options()
    content = await _content(upload, request)

    def bring() -> JobSummary:
        return job_json(service, service.bring(upload.name, content, options, upload.precision))

    return AsciiJson(await on_whole_file(request, bring), 201)


async def _content(upload: Upload, request: Request) -> bytes:
    if re.search(r"[/\\\x00-\x1f]", upload.name):
        raise InputError(f"name must be a file's name, such as tickets.csv, and not a path: {upload.name!r}")
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise InputError("send the file itself as the body, and not in a form")
    return await request.body()


def _preview(service: Service, name: str, content: bytes, options: ReadOptions) -> Preview:
    preview = Preview(documents=0, labelled=0, columns=[], notes=[], problem=None, readings=[])
    try:
        documents, given, preview["notes"] = service.read(name, content, options)
        preview["documents"] = len(documents)
        preview["labelled"] = len(given)
    except Ambiguous as error:
        preview["problem"] = error.args[0]  # The other lines show the first rows and the readings.
        for words, flags in error.readings[:_READINGS_SHOWN]:
            preview["readings"].append(Reading(words=words, options=list(flags)))
    except InputError as error:
        preview["problem"] = str(error)
    start = first_rows(name, content, options, service.current().model, has_labels=preview["labelled"] > 0)
    if start is not None:
        preview["columns"] = _columns(start)
    return preview


def _columns(start: FirstRows) -> list[Column]:
    table, roles = start
    columns = []
    for position, title in enumerate(table.titles):
        if position < _COLUMNS_SHOWN or position in roles:
            cells = [str(row[position] or "")[:_CHARACTERS_SHOWN] for _, row in table.rows[:_ROWS_SHOWN]]
            key = table.flag_value(position)
            columns.append(Column(title=title[:_CHARACTERS_SHOWN], key=key, role=roles.get(position), cells=cells))
    return columns

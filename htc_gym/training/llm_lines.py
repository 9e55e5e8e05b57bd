"""A language model's answers in the JSON lines that `review --llm` prints and `update` reads.

The lines are all that `update` needs. So they also carry the answers that it was measured by, which are about the run's
own labelled documents. Those go by their hashes, and are dealt out so that no line grows long.
"""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from htc_gym.corpus import Documents
from htc_gym.io.text import line_error
from htc_gym.model.llm_answers import Answer, LLMFeedback
from htc_gym.model.model import Model
from htc_gym.model.record import positions_of
from htc_gym.taxonomy import Taxonomy, find_all
from htc_gym.utils.errors import InputError


class _Choice(BaseModel):
    offered: list[str] = []
    chosen: list[str]
    time: Annotated[int, Field(ge=0, lt=2**37)] = 0


class _Check(_Choice):
    hash: Annotated[str, Field(pattern="^[0-9a-f]{16}$")]


class _Entry(_Choice):
    """The `llm` of a line."""

    name: str
    checks: list[_Check] = []


def entries_for(model: Model, documents: Documents) -> dict[int, dict[str, Any]]:
    """Return the `llm` of each row that the language model has answered."""
    if model.llm is None:
        return {}
    answers = model.llm.answers

    def choice(position: int) -> dict[str, Any]:
        _, offered, chosen, time = answers.at(position, model.taxonomy)
        return {"chosen": chosen, "offered": offered, "time": time}

    rows, positions = positions_of(documents.hashes(), answers.keys)
    entries: list[dict[str, Any]] = [{"name": answers.name} | choice(position) for position in positions]
    checks = np.flatnonzero(np.isin(answers.keys, model.answered.hashes) & ~np.isin(answers.keys, documents.hashes()))
    for number, position in enumerate(checks.tolist() if entries else []):
        check = {"hash": f"{answers.keys[position]:016x}"} | choice(position)
        entries[number % len(entries)].setdefault("checks", []).append(check)
    return dict(zip(rows.tolist(), entries, strict=True))


def read_entries(
    path: Path, lines: list[int], cells: list[Any], documents: Documents, taxonomy: Taxonomy
) -> LLMFeedback | None:
    """Read the `llm` of each row, which may be empty. Return None if they all are."""

    def answer(key: int, choice: _Choice) -> Answer:
        offered, chosen = (
            [taxonomy.labels[position] for label in labels for position in find_all(taxonomy, label)]
            for labels in (choice.offered, choice.chosen)
        )
        if offered and not set(chosen) <= set(offered):
            raise InputError("`llm` has a chosen label that was not offered")
        return Answer(key, offered, chosen, choice.time)

    names = set()
    answers = []
    for line, cell, key in zip(lines, cells, documents.hashes().tolist(), strict=True):
        if not cell:
            continue
        try:
            entry = _Entry.model_validate(cell)
            answers.append(answer(key, entry))
            answers += [answer(int(check.hash, 16), check) for check in entry.checks]
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, ["llm", *first["loc"]]))
            raise line_error(path, line, f"`{place}` is not as `review --llm` prints it: {first['msg']}") from None
        except InputError as error:
            raise line_error(path, line, error) from None
        names.add(entry.name)
        if len(names) > 1:
            raise line_error(
                path, line, f"a run follows one language model, and here are {' and '.join(sorted(names))}"
            )
    return LLMFeedback(names.pop(), answers) if names else None

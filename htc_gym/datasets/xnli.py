"""MultiNLI (Williams, Nangia and Bowman 2018) to train on, and XNLI (Conneau et al. 2018) as dev and test."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from htc_gym.corpus import Corpus
from htc_gym.datasets.publishers import Item, find, split_of
from htc_gym.io.tables.records import stream_records
from htc_gym.io.text import line_error, plain_name, stream_lines
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.errors import InputError
from htc_gym.utils.validation import Settings

WHERE = (
    "XNLI (CC BY-NC 4.0) is at https://github.com/facebookresearch/XNLI, and MultiNLI at "
    "https://cims.nyu.edu/~sbowman/multinli. Put multinli_1.0_train.jsonl, xnli.dev.jsonl and xnli.test.jsonl"
)
LABELS = ["entailment", "neutral", "contradiction"]
_NO_AGREEMENT = "-"  # The label of a pair whose labellers did not agree


class Options(Settings):
    language: str = "en"


def taxonomy() -> Taxonomy:
    return Taxonomy(("", label) for label in LABELS)


def holds(folder: Path) -> bool:
    return bool(find(folder, "xnli.*", "multinli*"))


def read(folder: Path, options: Options, split_seed: int) -> Corpus:
    language = options.language
    patterns_by_split = {
        "train": [f"multinli.train.{language}.tsv*", "multinli_1.0_train.jsonl*", "multinli_1.0_train.txt*"],
        "dev": ["xnli.dev.jsonl*", "xnli.dev.tsv*"],
        "test": ["xnli.test.jsonl*", "xnli.test.tsv*"],
    }
    splits = {}
    for name, patterns in patterns_by_split.items():
        deeper_patterns = [f"*/{pattern}" for pattern in patterns]
        files = find(folder, *patterns, *deeper_patterns)
        if not files:
            raise InputError(f"{folder} has no file for the {name} split. {WHERE} in that folder")
        items = list(_pairs(files[0], language))
        if not items:
            raise InputError(f"{files[0]} has no labelled pair in the language {language!r}")
        splits[name] = split_of(items, taxonomy())
    return Corpus.from_splits(taxonomy(), splits["train"], splits["dev"], splits["test"])


def _pairs(path: Path, language: str) -> Iterator[Item]:
    is_json = plain_name(path).suffix == ".jsonl"
    records = stream_records(path) if is_json else _tab_separated(path)
    for row, (line, record) in enumerate(records):
        # The translated training files have names of their own.
        premise = record.get("sentence1", record.get("premise"))
        hypothesis = record.get("sentence2", record.get("hypo"))
        label = record.get("gold_label", record.get("label"))
        if label == "contradictory":
            label = "contradiction"
        if not isinstance(premise, str) or not isinstance(hypothesis, str) or label not in (*LABELS, _NO_AGREEMENT):
            raise line_error(path, line, f"expected sentence1, sentence2 and a gold_label of {', '.join(LABELS)}")
        if label != _NO_AGREEMENT and record.get("language", language) == language:
            yield Item(str(record.get("pairID", row)), premise, [label], hypothesis)


def _tab_separated(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Read a TSV file as records. These files never quote a cell, so the `csv` module would misread their quotes."""
    lines = stream_lines(path, keep_tabs=True)
    _, header = next(lines, (0, ""))
    names = header.split("\t")
    for line, content in lines:
        cells = [cell.strip() for cell in content.split("\t")]
        yield line, dict(zip(names, cells, strict=False))

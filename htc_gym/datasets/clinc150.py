"""CLINC150 (Larson et al. 2019): requests to an assistant, under 150 intents in 10 domains."""

from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from htc_gym.corpus import Corpus
from htc_gym.datasets.downloads import RemoteFile
from htc_gym.datasets.publishers import Item, split_of
from htc_gym.io.text import read_text
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.errors import InputError

CREDIT = "CLINC150 is by Larson et al. (2019) and their crowd workers, under CC BY 3.0."
_FOLDER = "https://raw.githubusercontent.com/clinc/oos-eval/828f8093932c8fe6ca7936c3d2e52903b1c523de/data"
DOWNLOADS = [
    RemoteFile(f"{_FOLDER}/data_full.json", "36923c3705a59e08fe9c3883d8bc2dd966ef93e22cb78ac41171782a698d56e0"),
    RemoteFile(f"{_FOLDER}/domains.json", "b947b579d3b8e74b06f93b01083d8efaff2888b43a3e362533bd88a6e1211b3a"),
]
FILES = ["data_full.json", "domains.json"]


def read(files: list[Path], split_seed: int) -> Corpus:
    """Read the published splits, without the requests that are out of scope."""
    requests_file, domains_file = files
    intents_by_domain = _read_json(domains_file, dict[str, list[str]])
    # The prefix keeps a domain's id apart from those of the intents.
    edges = [("", f"domain:{domain}") for domain in intents_by_domain]
    for domain, intents in intents_by_domain.items():
        edges += [(f"domain:{domain}", intent) for intent in intents]
    taxonomy = Taxonomy(edges)

    requests_by_split = _read_json(requests_file, dict[str, list[tuple[str, str]]])
    splits = []
    for name in ("train", "val", "test"):
        if name not in requests_by_split:
            raise InputError(f"{requests_file} has no {name!r} split")
        items = [Item(f"{name}{row}", text, [intent]) for row, (text, intent) in enumerate(requests_by_split[name])]
        splits.append(split_of(items, taxonomy))
    train, dev, test = splits
    return Corpus.from_splits(taxonomy, train, dev, test)


def _read_json(path: Path, shape: type) -> dict:
    try:
        return TypeAdapter(shape).validate_json(read_text(path))
    except ValidationError as error:
        raise InputError(f"{path}: not a file of CLINC150: {error.errors()[0]['msg']}") from None

"""Reuters-21578 (Lewis 1997) in the ModApte split: news under 90 topics, grouped as in Lewis's category notes."""

import html
import re
from collections.abc import Iterator
from pathlib import Path

from htc_gym.corpus import Corpus
from htc_gym.datasets.downloads import RemoteFile
from htc_gym.datasets.publishers import Item, split_of, tar_members
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.errors import InputError

CREDIT = (
    "Reuters-21578 was labelled by Reuters and Carnegie Group, and prepared by Lewis (1997). It is for research only."
)
DOWNLOADS = [
    RemoteFile(
        "https://kdd.ics.uci.edu/databases/reuters21578/reuters21578.tar.gz",
        "3bae43c9b14e387f76a61b6d82bf98a4fb5d3ef99ef7e7075ff2ccbcf59f9d30",
    )
]
FILES = ["reut2-000.sgm|*.tar.gz"]

_SGML_FILES = [f"reut2-{number:03}.sgm" for number in range(22)]
_STORIES = 21_578

# The topics that have a story in both train and test. Those under "" are in no group.
_GROUPS = {
    "": "interest money-fx ship",
    "Commodity": (
        "alum barley carcass castor-oil cocoa coconut coconut-oil coffee copper copra-cake corn cotton cotton-oil "
        "gold grain groundnut groundnut-oil hog iron-steel l-cattle lead lin-oil livestock lumber meal-feed nickel oat "
        "oilseed orange palladium palm-oil palmkernel platinum potato rape-oil rapeseed rice rubber rye silver sorghum "
        "soy-meal soy-oil soybean strategic-metal sugar sun-meal sun-oil sunseed tea tin veg-oil wheat zinc"
    ),
    "Corporate": "acq earn",
    "Currency": "dfl dlr dmk nkr nzdlr rand yen",
    "Economic Indicator": (
        "bop cpi cpu gnp housing income instal-debt ipi jobs lei money-supply reserves retail trade wpi"
    ),
    "Energy": "crude fuel gas heat jet naphtha nat-gas pet-chem propane",
}
_NAMES = {
    "acq": "Mergers/Acquisitions",
    "bop": "Balance of Payments",
    "cpi": "Consumer Price Index",
    "cpu": "Capacity Utilisation",
    "crude": "Crude Oil",
    "dfl": "Netherlands Guilder/Florin",
    "dlr": "U.S. Dollar",
    "dmk": "D-Mark",
    "earn": "Earnings and Earnings Forecasts",
    "fuel": "Fuel Oil",
    "gas": "Gasoline",
    "gnp": "Gross National/Domestic Product",
    "heat": "Heating Oil/Gas Oil",
    "housing": "Housing Starts",
    "income": "Personal Income",
    "instal-debt": "Instalment Debt/Consumer Credit",
    "interest": "Interest Rates",
    "ipi": "Industrial Production Index",
    "jet": "Jet and Kerosene",
    "jobs": "Unemployment",
    "lei": "Leading Economic Indicators",
    "money-fx": "Money/Foreign Exchange",
    "money-supply": "Money Supply",
    "nat-gas": "Natural Gas",
    "nkr": "Norwegian Krone/Crown",
    "nzdlr": "New Zealand Dollar",
    "pet-chem": "Petro-Chemicals",
    "rand": "South African Rand",
    "retail": "Retail Sales",
    "ship": "Shipping",
    "wpi": "Wholesale Price Index",
    "yen": "Japanese Yen",
}


def read(files: list[Path], split_seed: int) -> Corpus:
    """Read the stories that have any of the topics. ModApte has no dev split, so a tenth of its train is held out."""
    (source,) = files
    taxonomy = _taxonomy()
    items: dict[str, list[Item]] = {"TRAIN": [], "TEST": []}
    story_count = 0
    for attributes, story in _stories(source):
        story_count += 1
        topics = re.findall("<D>([^<]*)</D>", _element(story, "TOPICS"))
        labels = [topic for topic in topics if topic in taxonomy.index]
        split = attributes.get("LEWISSPLIT")
        if labels and attributes.get("TOPICS") == "YES" and split in items:
            items[split].append(Item(attributes.get("NEWID", ""), _text(story), labels))
    if story_count != _STORIES:
        raise InputError(f"{source}: the release has {_STORIES:,} stories, but this copy has {story_count:,}")
    train = split_of(items["TRAIN"], taxonomy)
    return Corpus.from_splits(taxonomy, train, test=split_of(items["TEST"], taxonomy), split_seed=split_seed)


def _taxonomy() -> Taxonomy:
    """The groups come first, and then the topics in alphabetical order."""
    group_of = {topic: group for group, topics in _GROUPS.items() for topic in topics.split()}
    edges = [("", group) for group in _GROUPS if group]
    edges += [(group_of[topic], topic) for topic in sorted(group_of)]
    return Taxonomy(edges, _NAMES)


def _stories(source: Path) -> Iterator[tuple[dict[str, str], str]]:
    """Yield each story's attributes and SGML, from an archive or from the files beside the first."""
    if source.suffix == ".sgm":
        contents = {file.name: file.read_bytes() for file in source.parent.glob("reut2-*.sgm")}
    else:
        members = tar_members(source, ".sgm")
        contents = {name.rpartition("/")[2]: content for name, content in members}
    for name in _SGML_FILES:
        if name not in contents:
            raise InputError(f"{source}: {name} is missing. The release has {len(_SGML_FILES)} such files")
        for story in contents[name].decode("latin-1").split("</REUTERS>")[:-1]:
            tag, _, body = story.partition("<REUTERS")[2].partition(">")
            yield dict(re.findall(r'(\w+)="([^"]*)"', tag)), body


def _element(sgml: str, name: str) -> str:
    """Return what is inside the first element of this name, or "" if there is none."""
    from_tag = sgml.partition(f"<{name}")[2]
    return from_tag.partition(">")[2].partition(f"</{name}>")[0]


def _text(story: str) -> str:
    """Return the title and the body on one line. A story that Lewis could not parse has its raw text instead."""
    text = _element(story, "TEXT")
    text = re.sub(r"<(DATELINE|AUTHOR)>[^<]*</\1>", " ", text)
    # Tags, the control characters of the wire format, and the stars that mark a bare headline
    text = re.sub(r"<[^<>]*>|&#\d+;|\*{6}", " ", text)
    return " ".join(html.unescape(text).split())

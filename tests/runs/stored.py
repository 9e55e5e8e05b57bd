"""What is recorded of a stored run or corpus folder when it is written, and asked of it again by the tests."""

import json

from htc_gym.corpus import SPLITS
from htc_gym.io.documents.corpus_files import read_corpus
from tests.helpers import succeed

STORED_IDENTITY = "stored"  # In place of the hash of a language model's name and address


def released_scores(folder, name):
    """What a run of format 1 gave for each text. A blank one got labels then, which was a fault: now it gets none."""
    return json.loads((folder / "predictions.json").read_text(encoding="utf-8"))[name] | {"": {}}


def corpus_summary(folder):
    corpus = read_corpus(folder)
    taxonomy = corpus.taxonomy
    return {
        "fingerprint": corpus.fingerprint,  # A run finds its own data by this.
        "documents": [len(corpus.split(name)) for name in SPLITS] + [len(corpus.unlabelled_documents or [])],
        "taxonomy": repr([taxonomy.edges, taxonomy.names, taxonomy.descriptions, taxonomy.synonyms]),
    }


def history(run):
    """Who said what about each document that the language model was given."""
    return list(map(json.loads, succeed("history", run, "reviewed.jsonl", "--device", "cpu").stdout.splitlines()))


def new_documents(run):
    """The file beside the stored runs that this one can read."""
    return "new.arff" if run.name == "table" else "new.txt"


def predictions(run):
    """For each new document, the scores of its labels and of its top three, and its labels under a promise."""

    def predict(*flags):
        printed = succeed("predict", run, new_documents(run), "--device", "cpu", *flags).stdout
        return map(json.loads, printed.splitlines())

    found = [line["scores"] | dict(zip("123", line["top_scores"], strict=False)) for line in predict("--top-k", 3)]
    if json.loads((run / "run.json").read_text(encoding="utf-8"))["results"]["documents"]["dev"]:
        for scores, line in zip(found, predict("--precision", 0.5), strict=True):
            scores |= {f"promised {label}": 1 for label in line["labels"]} | {"review": int(line["review"])}
    return found

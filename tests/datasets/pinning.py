"""What an env id is pinned by: its data, its order of actions and a default observation.

    PYTHONPATH=RELEASE python -P tests/datasets/pinning.py DATA ID...

That adds the ids to pinned_ids.json as the checkout RELEASE makes them. DATA is the folder of real data. An entry is
written once, by the first release that has the id: HPO, RCV1, NYT, Yelp, XNLI and Synthetic are as 0.2.0 made them.
"""

import hashlib
import json
import random
import sys
import tempfile
from pathlib import Path

import gymnasium as gym

import htc_gym  # noqa: F401

PINNED_IDS = Path(__file__).with_name("pinned_ids.json")
# Where the publisher's files are, within the folder of real data
RELEASES = {
    "HTC-CLINC150-v0": "releases/clinc150",
    "HTC-GoEmotions-v0": "releases/goemotions",
    "HTC-Reuters-v0": "releases/reuters-21578",
    "HTC-NAICS-v0": "formats",
    "HTC-EisenGO-v0": "releases/eisen_GO",
}


def _texts(count):
    rng = random.Random(0)
    return [" ".join(f"w{int(200 * rng.random() ** 2)}" for _ in range(20)) for _ in range(count)]


def _jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def _rcv1_files():
    topics = [["GSPO", "GCAT"], ["E11", "ECAT"], ["C151", "C15", "CCAT"]]
    tokens = ""
    qrels = ""
    for number, text in enumerate(_texts(80), 26_090):
        tokens += f".I {number}\n.W\n{text}\n\n"
        qrels += "".join(f"{topic} {number} 1\n" for topic in topics[number % 3])
    return {"lyrl2004_tokens_train.dat": tokens, "rcv1-v2.topics.qrels": qrels}


def _nyt_files():
    paths = ["Top/News/World/Europe/France", "Top/Features/Arts"]
    files = {}
    for number, text in enumerate(_texts(100)):
        classifier = f'<classifier type="taxonomic_classifier">{paths[number % 2]}</classifier>'
        files[f"{number}.xml"] = (
            f"<nitf><head><docdata><identified-content>{classifier}</identified-content></docdata></head>"
            f'<body><body.content><block class="full_text"><p>{text}</p></block></body.content></body></nitf>'
        )
    return files


def _yelp_files():
    categories = [
        {"alias": "shops", "title": "Shopping", "parents": []},
        {"alias": "food", "title": "Food", "parents": []},
        {"alias": "tea", "title": "Tea", "parents": ["food"]},
        {"alias": "beer", "title": "Beer", "parents": ["food", "shops"]},
    ]
    businesses = [{"business_id": f"b{number}", "categories": ["Tea", "Beer"][number % 2]} for number in range(200)]
    reviews = [{"business_id": f"b{number // 5}", "text": text} for number, text in enumerate(_texts(1000))]
    return {
        "categories.json": json.dumps(categories),
        "yelp_academic_dataset_business.json": _jsonl(businesses),
        "yelp_academic_dataset_review.json": _jsonl(reviews),
    }


def _xnli_files():
    labels = ["contradiction", "entailment", "neutral"]
    pairs = []
    for number, text in enumerate(_texts(80)):
        pairs.append({"sentence1": text[:40], "sentence2": text[40:], "gold_label": labels[number % 3]})
    english = [pair | {"language": "en"} for pair in pairs]
    return {
        "multinli_1.0_train.jsonl": _jsonl(pairs[:60]),
        "xnli.dev.jsonl": _jsonl(english[60:70]),
        "xnli.test.jsonl": _jsonl(english[70:]),
    }


# These data sets need a licence, so made-up files in their publishers' layouts stand in for them.
IMITATIONS = {
    "HTC-RCV1-v0": _rcv1_files,
    "HTC-NYT-v0": _nyt_files,
    "HTC-Yelp-v0": _yelp_files,
    "HTC-XNLI-v0": _xnli_files,
}


def digest(values):
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:16]


def describe(env_id, real_data, scratch):
    """Return digests of the id's actions and splits, and the default observation of its first test document."""
    arguments = {}
    if env_id in RELEASES:
        arguments["data"] = real_data / RELEASES[env_id]
    if env_id in IMITATIONS:
        for name, content in IMITATIONS[env_id]().items():
            (scratch / name).write_text(content, encoding="utf-8")
        arguments["data"] = scratch
    description = {}
    for split in ("train", "dev", "test"):
        env = gym.make_vec(env_id, split=split, encoder="index", **arguments)
        documents = env.documents
        gold = env.episodes.sparse_gold.sorted_indices()
        contents = [documents.ids, documents.fingerprint, gold.indptr.tolist(), gold.indices.tolist()]
        description[split] = [len(documents), digest(contents)]
    description["actions"] = [len(env.taxonomy), digest([env.taxonomy.labels, sorted(env.taxonomy.edges)])]
    observation, _ = gym.make(env_id, split="test", **arguments).reset(options={"document": 0})
    description["observation"] = [round(float(value), 4) for value in observation["document"]]
    return description


def write_by_line(entries, path):
    lines = [f"{json.dumps(key)}: {json.dumps(entry)}" for key, entry in sorted(entries.items())]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    pinned = json.loads(PINNED_IDS.read_text(encoding="utf-8"))
    for name in sys.argv[2:]:
        with tempfile.TemporaryDirectory() as folder:
            pinned.setdefault(name, describe(name, Path(sys.argv[1]), Path(folder)))
    write_by_line(pinned, PINNED_IDS)

"""Measure the promise of precision and the check of scope, for the figures in docs/triage.md."""

import argparse
from pathlib import Path

import numpy as np

from htc_gym.corpus import Documents, Split
from htc_gym.evaluation.promises import PromiseTally
from htc_gym.io.documents.stream import read_rows
from htc_gym.model.model import Model
from htc_gym.model.options import PredictOptions

PROMISES = (0.8, 0.9, 0.95)
# Placeholders, cross-references, numbers, dates, prices and stop words. The check was not tuned on these.
JUNK = (
    "unspecified|undefined|not given|tbc|to be confirmed|nil|empty|no value|not stated|no comment|not recorded|"
    "placeholder|unclear|not sure|nothing|default|see also|see notes|see attachment|see next row|as before|"
    "as per previous|idem|ibid.|see section 4|same as row 12|see page 5|as below|see figure 1|"
    "refer to the appendix|7|2019|3|10|99.5|1e6|555-0100|#4711|1st|2nd of June|01.02.2003|1999-12-31T23:59|"
    "4 July 1976|Dec 25|Friday 13 October|Q3 2022|€12,50|$5|30 USD|£1,000 per year|2.50 each|99 cents|¥300|an|"
    "for|by|from the|which is|there are|or not|all of the above|on and on|but if so|these|at|between|without|"
    "more than|has been|they were there"
)


def promises_on(model: Model, split: Split) -> None:
    tally = PromiseTally(model, PROMISES)
    tally.add(split, model.predict_with_gold(split))
    for row in tally.scores():
        print("  " + ", ".join(f"{k} {v:.3f}" if isinstance(v, float) else f"{k} {v}" for k, v in row.items()))


def small_dev_splits(model: Model, dev: Split, scored: Split, size: int, draws: int) -> None:
    """Set the cuts on random parts of dev, and count how often the promise then fails on `scored`."""
    rng, found = np.random.default_rng(0), model.predict_with_gold(scored)
    outcomes: dict[float, list[float]] = {promise: [] for promise in PROMISES}
    for _ in range(draws):
        part = dev.take(rng.choice(len(dev), size, replace=False))
        copy = model.calibrated(part, model.agent.encoder.transform(part.documents))
        tally = PromiseTally(copy, PROMISES)
        tally.add(scored, found)
        for row in tally.scores():
            if row.get("precision") is not None:
                outcomes[row["promised"]].append(row["precision"])
    for promise, made in outcomes.items():
        short = promise - np.array(made or [1.0])
        print(
            f"  dev of {size}, promise {promise}: made {len(made)} of {draws}, "
            f"short in {(short > 0).sum()}, by over 0.02 in {(short > 0.02).sum()}"
        )


def foreign_texts(model: Model, file: Path) -> None:
    texts = list(dict.fromkeys(read_rows(file, labelled=False).documents.texts or []))
    for promise in PROMISES:
        found = list(model.predict(Documents(texts, texts), PredictOptions(precision=promise)))
        review, unlabelled = np.mean([(row["review"], not row["labels"]) for row in found], axis=0)
        print(f"  {len(texts)} foreign texts, promise {promise}: review {review:.3f}, no label {unlabelled:.3f}")


def short_texts(model: Model, split: Split) -> None:
    """Count what is filed of the junk, and of the split's own texts of up to three words."""
    groups = {
        "junk": JUNK.split("|"),
        "short": [text for text in split.documents.full_texts() if len(text.split()) <= 3],
    }
    for promise in PROMISES:
        for name, texts in groups.items():
            found = model.predict(Documents(texts, texts), PredictOptions(precision=promise))
            print(f"  {len(texts)} {name} texts, promise {promise}: filed {sum(not row['review'] for row in found)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, help="runs that keep their documents")
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    parser.add_argument("--foreign", type=Path, help="a file of texts on other subjects")
    parser.add_argument("--dev-size", type=int, action="append", default=[], help="also try dev splits this small")
    parser.add_argument("--draws", type=int, default=30)
    arguments = parser.parse_args()
    for run in arguments.runs:
        model = Model.load(run, "cpu")
        corpus = model.training_corpus
        if corpus is None:
            parser.error(f"{run} cannot be measured: {model.why_no_corpus}")
        print(run.name)
        promises_on(model, corpus.split(arguments.split))
        if corpus.train.documents.kind == "texts":
            short_texts(model, corpus.split(arguments.split))
            if arguments.foreign:
                foreign_texts(model, arguments.foreign)
        for size in arguments.dev_size:
            small_dev_splits(model, corpus.dev, corpus.split(arguments.split), size, arguments.draws)


if __name__ == "__main__":
    main()

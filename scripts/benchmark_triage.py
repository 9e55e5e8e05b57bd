"""Measures the promise of precision and the check of scope, for the figures in docs/results-review.md."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from htc_gym.corpus import Corpus, Documents, Split
from htc_gym.evaluation.promises import PromiseTally
from htc_gym.io.documents.stream import read_rows
from htc_gym.model.model import Model
from htc_gym.model.options import PredictOptions
from htc_gym.training.calibrate import calibrated
from htc_gym.training.train import resolve_config, train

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
        parts = []
        for name, value in row.items():
            shown = f"{value:.3f}" if isinstance(value, float) else value
            parts.append(f"{name} {shown}")
        print("  " + ", ".join(parts))


def small_dev_splits(model: Model, corpus: Corpus, scored: Split, size: int, draws: int) -> None:
    """Set the thresholds on random parts of dev, and count how often the promise then fails on `scored`."""
    dev = corpus.dev
    rng = np.random.default_rng(0)
    predictions = model.predict_with_gold(scored)
    precisions: dict[float, list[float]] = {promise: [] for promise in PROMISES}
    for _ in range(draws):
        part = dev.take(rng.choice(len(dev), size, replace=False))
        recalibrated = calibrated(model, replace(corpus, dev=part))
        tally = PromiseTally(recalibrated, PROMISES)
        tally.add(scored, predictions)
        for row in tally.scores():
            if row.get("precision") is not None:
                precisions[row["promised"]].append(row["precision"])
    for promise, reached in precisions.items():
        shortfalls = promise - np.array(reached)
        print(
            f"  dev of {size}, promise {promise}: made {len(reached)} of {draws}, "
            f"short in {(shortfalls > 0).sum()}, by over 0.02 in {(shortfalls > 0.02).sum()}"
        )


def foreign_texts(model: Model, file: Path) -> None:
    documents = read_rows(file, labelled=False).documents
    texts = list(dict.fromkeys(documents.texts or []))
    for promise in PROMISES:
        predictions = list(model.predict(Documents(texts, texts), PredictOptions(precision=promise)))
        review = np.mean([prediction["review"] for prediction in predictions])
        unlabelled = np.mean([not prediction["labels"] for prediction in predictions])
        print(f"  {len(texts)} foreign texts, promise {promise}: review {review:.3f}, no label {unlabelled:.3f}")


def short_texts(model: Model, split: Split) -> None:
    """Count what is filed of the junk, and of the split's own texts of up to three words."""
    groups = {
        "junk": JUNK.split("|"),
        "short": [text for text in split.documents.full_texts() if len(text.split()) <= 3],
    }
    for promise in PROMISES:
        for name, texts in groups.items():
            predictions = model.predict(Documents(texts, texts), PredictOptions(precision=promise))
            filed = sum(not prediction["review"] for prediction in predictions)
            print(f"  {len(texts)} {name} texts, promise {promise}: filed {filed}")


def cut_texts(model: Model, split: Split) -> None:
    """Show whether the promise is withdrawn for the split's texts, whole and cut to their first few words."""
    for words in (None, 4, 2):
        texts = [" ".join(text.split()[:words]) for text in split.documents.full_texts()]
        watch = model.shift_watch()
        list(model.predict(Documents(texts, texts), PredictOptions(precision=PROMISES[0]), watch=watch))
        print(f"  {words or 'all'} words: {watch.reason or 'the promise stands'}")


def small_training_files(corpus: Corpus, scored: Split, size: int, draws: int) -> None:
    """Train on random parts of train, with thresholds from their dev alone, and from their out-of-fold answers too."""
    rng = np.random.default_rng(0)
    results: dict[str, list[dict]] = {"dev alone": [], "out of fold too": []}
    for _ in range(draws):
        part = corpus.train.take(rng.choice(len(corpus.train), size, replace=False))
        small = Corpus.from_splits(corpus.taxonomy, part, test=part.take(np.arange(0)))
        model = train(resolve_config({}), corpus=small)
        predictions = model.predict_with_gold(scored)
        for name, own in zip(results, [calibrated(replace(model, out_of_fold=None), small), model], strict=True):
            tally = PromiseTally(own, PROMISES[-1:])
            tally.add(scored, predictions)
            results[name] += [row for row in tally.scores() if row.get("precision") is not None]
    for name, rows in results.items():
        precisions = ", ".join(f"{row['precision']:.3f}" for row in rows)
        recall, filed = (sum(row[key] for row in rows) / draws for key in ("micro_recall", "filed"))
        print(f"  {size} documents, {name}: precision {precisions}; recall {recall:.3f}, filed {filed:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, help="runs that keep their documents")
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    parser.add_argument("--foreign", type=Path, help="a file of texts on other subjects")
    parser.add_argument("--dev-size", type=int, action="append", default=[], help="also try dev splits this small")
    parser.add_argument("--train-size", type=int, help="also train on so many of the documents")
    parser.add_argument("--draws", type=int, default=30)
    arguments = parser.parse_args()
    for run in arguments.runs:
        model = Model.load(run, "cpu")
        corpus = model.training_corpus
        if corpus is None:
            parser.error(f"{run} cannot be measured: {model.why_no_corpus}")
        scored = corpus.split(arguments.split)
        print(run.name)
        promises_on(model, scored)
        if corpus.train.documents.kind == "texts":
            short_texts(model, scored)
            cut_texts(model, scored)
            if arguments.foreign:
                foreign_texts(model, arguments.foreign)
        for size in arguments.dev_size:
            small_dev_splits(model, corpus, scored, size, arguments.draws)
        if arguments.train_size:
            small_training_files(corpus, scored, arguments.train_size, arguments.draws)


if __name__ == "__main__":
    main()

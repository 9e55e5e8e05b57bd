"""Times the choice of the next question for one document, in reviews that are answered from the gold labels.

python scripts/benchmark_question.py RUN

RUN must keep its test documents. docs/results.md gives the results.
"""

import argparse
import time
from pathlib import Path

import numpy as np

from htc_gym.model.model import Model
from htc_gym.review.questions import start_reviews


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("--documents", type=int, default=100)
    arguments = parser.parse_args()
    model = Model.load(arguments.run, "cpu")
    if model.training_corpus is None:
        parser.error(f"{arguments.run} cannot be measured: {model.why_no_corpus}")
    test = model.training_corpus.test
    test = test.take(np.arange(min(arguments.documents, len(test))))
    reviews = start_reviews(model, test.documents, model.interviewers.terms())
    times = []
    for review, gold in zip(reviews, model.taxonomy.close(test.gold).toarray(), strict=True):
        while True:
            started = time.perf_counter()
            question = review.question
            times.append(1000 * (time.perf_counter() - started))
            if question is None:
                break
            review.answer(gold[model.taxonomy.index[question]])
    print(f"{len(times)} choices: median {np.median(times):.1f} ms, 95th percentile {np.quantile(times, 0.95):.1f} ms")


if __name__ == "__main__":
    main()

"""Times each sparse operation that has two forms in both, and the top-k product beside sparse_dot_topn's.

    python scripts/benchmark_sparse.py my-corpus
    python scripts/benchmark_sparse.py HTC-Synthetic-v0 --documents 200 --turns 1

The matrices are a corpus's own tf-idf vectors. A time is the least of several turns, in CPU time on one thread, and
leaves out loading numba. sparse_dot_topn is timed only if it is installed.
"""

import argparse
import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from measuring import print_cells, print_head
from scipy import sparse

from htc_gym.config.layering import settings_for
from htc_gym.datasets.loading import load_corpus
from htc_gym.encoders.terms import TERMS
from htc_gym.encoders.vectoriser import fit_joined, transform_joined
from htc_gym.evidence.index.nearest import postings_of
from htc_gym.sparse import kernels, products, rows
from htc_gym.training.train import resolve_config

VOCABULARY = 100_000
REGION = 2048
BATCH = 1024
SVM_BLOCK = 128
SVM_LABELS = 64
# For each index: the documents kept for a term, the terms searched, and the documents returned.
INDEXES = {"pruned": (64, 32, 32), "inverted": (1000, 100, 65)}


class Form(NamedTuple):
    name: str
    work: Callable[[], object]
    limits: AbstractContextManager = nullcontext()  # Holds the package to this form, whatever the size


def compare(operation: str, size: int, forms: list[Form], turns: int) -> None:
    """Print each form's time for one of the `size` rows that a call works on."""
    calls = math.ceil(100 / size)
    least = {form.name: math.inf for form in forms}
    for _ in range(1 + turns):  # The first turn compiles.
        for form in forms:
            with form.limits:
                started = time.process_time()
                for _ in range(calls):
                    form.work()
                seconds = (time.process_time() - started) / calls
            least[form.name] = min(least[form.name], seconds)
    times = [f"{name} {1e6 * seconds / size:,.2f}" for name, seconds in least.items()]
    print_cells(operation, f"{size:,}", "; ".join(times))


def product_forms(product: Callable, *arguments: object) -> list[Form]:
    work = partial(product, *arguments)
    never = patch.multiple(products, _FEWEST_COMPILED_ROWS=math.inf)
    always = patch.multiple(products, _FEWEST_COMPILED_ROWS=0, _FEWEST_COMPILED_MULTIPLICATIONS=0)
    return [Form("NumPy", work, never), Form("compiled", work, always)]


def peer_forms(new: sparse.csr_array, postings: sparse.csr_array, terms: int, count: int) -> list[Form]:
    if find_spec("sparse_dot_topn") is None:
        return []
    from sparse_dot_topn import sp_matmul_topn

    right = sparse.csr_matrix(postings)

    def work() -> object:
        return sp_matmul_topn(sparse.csr_matrix(rows.largest(new, terms)), right, count, threshold=0.0, sort=True)

    return [Form("sparse_dot_topn", work)]


def compare_products(train: sparse.csr_array, new: sparse.csr_array, turns: int) -> None:
    size = new.shape[0]
    region = train[:REGION]
    by_term = region.T.tocsr()
    forms = product_forms(products.dense_product, new, by_term)
    forms.append(Form("`Products`", partial(products.Products(region, torch.device("cpu")), new)))
    forms.append(Form("SciPy", lambda: (new @ by_term).toarray()))
    compare("`dense_product` with a region", size, forms, turns)

    for index, (kept, terms, count) in INDEXES.items():
        arguments = (new, postings_of(train, kept), terms, count)
        forms = product_forms(products.top_products, *arguments) + peer_forms(*arguments)
        compare(f"`top_products`, {index} index", size, forms, turns)

    chosen = np.random.default_rng(0).integers(train.shape[0], size=(size, 64))
    compare("`pair_products`, 64 a row", size, product_forms(products.pair_products, new, train, chosen), turns)


def compare_row_operations(train: sparse.csr_array, turns: int) -> None:
    for size in (30, 3000):
        work = partial(rows.take_rows, train, np.random.default_rng(0).integers(train.shape[0], size=size))
        forms = [
            Form("NumPy", work, patch.multiple(rows, _FEW_ROWS=math.inf)),
            Form("SciPy", work, patch.multiple(rows, _FEW_ROWS=0)),
        ]
        compare("`take_rows`", size, forms, turns)

    weights = torch.zeros(train.shape[1], SVM_LABELS)
    terms = torch.as_tensor(np.unique(train[:SVM_BLOCK].indices)).long()
    added = torch.ones(len(terms), SVM_LABELS)
    forms = [
        Form("torch", partial(weights.index_add_, 0, terms, added)),
        Form("compiled", partial(kernels.add_to_rows, weights.numpy(), terms.numpy(), added.numpy())),
    ]
    compare("`add_to_rows`", len(terms), forms, turns)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="+", help="env ids, corpus folders or files")
    parser.add_argument("--documents", type=int, default=40_000, help="the most training documents to use")
    parser.add_argument("--turns", type=int, default=3)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    for data in arguments.data:
        corpus = load_corpus(resolve_config(settings_for(data)))
        order = np.random.default_rng(0).permutation(len(corpus.train))[: arguments.documents]
        vectorisers, train = fit_joined(corpus.train.documents.take(order), list(TERMS), VOCABULARY)
        batch = np.arange(min(BATCH, arguments.documents, len(corpus.dev)))
        new = transform_joined(vectorisers, corpus.dev.documents.take(batch))

        print_head(Path(data).name, "Rows a call", "Microseconds a row")
        compare_products(train, new[:1], arguments.turns)
        compare_products(train, new, arguments.turns)
        compare_row_operations(train, arguments.turns)


if __name__ == "__main__":
    main()

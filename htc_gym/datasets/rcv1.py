"""RCV1-v2 (Lewis, Yang, Rose and Li 2004): the official tf-idf vectors, through scikit-learn."""

import socket
from http.client import HTTPException
from pathlib import Path

import numpy as np
from scipy import sparse

from htc_gym.corpus import Corpus, Documents, Split
from htc_gym.datasets.home import data_home
from htc_gym.errors import InputError
from htc_gym.progress import log
from htc_gym.taxonomy import Taxonomy

_TIMEOUT_SECONDS = 5


def folder() -> Path:
    """Where a user's own copy, as a corpus folder, takes the place of the download."""
    return data_home() / "rcv1"


def load(split_seed: int) -> Corpus:
    log.warning(
        "No corpus folder at %s, so using the official RCV1 vectors. "
        "scikit-learn downloads them once (about 656 MB) into %s",
        folder(),
        data_home(),
    )
    codes, train = _fetch("train")
    _, test = _fetch("test")
    return Corpus.from_splits(topic_taxonomy(codes), train, test=test, split_seed=split_seed)


def topic_taxonomy(codes: list[str]) -> Taxonomy:
    """The tree that the codes spell: C151 is under its longest prefix C15, which is under its letter's CCAT."""

    def parent(code: str) -> str | None:
        prefixes = [code[:end] for end in range(len(code) - 1, 1, -1)]
        return next((other for other in [*prefixes, f"{code[0]}CAT"] if other in codes and other != code), None)

    return Taxonomy((parent(code), code) for code in codes)


def _fetch(subset: str) -> tuple[list[str], Split]:
    import sklearn.datasets

    # fetch_rcv1 takes no timeout, and would wait for minutes on a network that drops packets.
    previous = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_TIMEOUT_SECONDS)
    try:
        bunch = sklearn.datasets.fetch_rcv1(data_home=str(data_home()), subset=subset, n_retries=1)
    except (OSError, HTTPException) as error:
        raise InputError(
            f"RCV1 is not on this machine, and the download failed ({error}). Run this again with a network, "
            f"pass a corpus folder as data= (or as DATA on the command line), or put one at {folder()}. "
            "HTC_GYM_DATA moves that place."
        ) from None
    finally:
        socket.setdefaulttimeout(previous)
    documents = Documents(
        [str(name) for name in bunch.sample_id], vectors=sparse.csr_array(bunch.data, dtype=np.float32)
    )
    return [str(code) for code in bunch.target_names], Split(documents, sparse.csr_array(bunch.target, dtype=bool))

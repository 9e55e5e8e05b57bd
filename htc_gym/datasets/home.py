"""Where downloads and cached features are kept."""

import os
from pathlib import Path

import platformdirs


def data_home() -> Path:
    """The folder that HTC_GYM_DATA names, or else the user's cache folder for htc-gym."""
    folder = os.environ.get("HTC_GYM_DATA") or platformdirs.user_cache_dir("htc-gym")
    return Path(folder).expanduser()


def advice(dataset: str, where: str) -> str:
    """Complete `where`, a sentence on where to get a data set's files, with the folders that they may be put in."""
    return (
        f"{where} in {data_home() / dataset}, or in any folder that you pass as data= or as DATA. "
        "HTC_GYM_DATA moves the first of these places."
    )

"""The files of a data set's release: downloading them once, by their checksums, and finding them in a folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from htc_gym.datasets.home import advice, data_home
from htc_gym.datasets.publishers import find
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log

_TIMEOUT_SECONDS = 15


class RemoteFile(NamedTuple):
    url: str
    sha256: str

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


def download(dataset: str, files: Sequence[RemoteFile], credit: str) -> Path:
    """Return the folder that holds a data set's files, after fetching any that is missing or damaged."""
    import pooch  # It is slow to import, and every command imports this module.
    import requests

    # This is not the folder for a user's own copy, so half a download is never taken for one.
    folder = data_home() / "downloads" / dataset
    if not all((folder / file.name).is_file() for file in files):
        log.warning("Downloading into %s. %s", folder, credit)
    pooch.get_logger().setLevel("WARNING")
    downloader = pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS)
    by_hand = advice(dataset, f"Or fetch {', '.join(file.url for file in files)} yourself, and put the files")
    for file in files:
        try:
            pooch.retrieve(file.url, f"sha256:{file.sha256}", file.name, folder, downloader=downloader)
        except requests.RequestException as error:
            raise InputError(
                f"{file.name} is not on this machine, and the download failed ({_cause(error)}). "
                f"Run this again with a network. {by_hand}"
            ) from None
        except ValueError:
            raise InputError(
                f"{file.url} does not have the SHA-256 checksum {file.sha256}, so it was not kept. "
                f"The publisher may have changed it, or a proxy may have answered in its place. {by_hand}"
            ) from None
    return folder


def release_files(folder: Path, patterns: Sequence[str]) -> list[Path]:
    """Return the one file that each pattern matches, in the folder or one below it. `|` separates alternatives."""
    names = [pattern.replace("|", " or ") for pattern in patterns]
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder. Give the one that holds {', '.join(names)}")
    files = []
    for pattern, name in zip(patterns, names, strict=True):
        matches = find(folder, *pattern.split("|"))
        # A file in the folder itself comes before any below it.
        matches = [file for file in matches if file.parent == folder] or matches
        if not matches:
            raise InputError(f"{folder} has no {name}. It must hold the publisher's files: {', '.join(names)}")
        if len(matches) > 1:
            raise InputError(f"both {matches[0]} and {matches[1]} could be meant. Give the folder of just one")
        files.append(matches[0])
    return files


def _cause(error: Exception) -> str:
    """A few words, where the message of a connection error runs to several lines."""
    response = getattr(error, "response", None)
    if response is None:
        return type(error).__name__
    return f"HTTP {response.status_code}"

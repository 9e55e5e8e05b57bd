"""Where downloads and cached features are kept."""

import os
from pathlib import Path

import platformdirs


def data_home() -> Path:
    return Path(os.environ.get("HTC_GYM_DATA") or platformdirs.user_cache_dir("htc-gym")).expanduser()

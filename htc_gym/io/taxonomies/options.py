"""The settings that say how a taxonomy file is read."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from htc_gym.utils.errors import unknown


@dataclass(frozen=True)
class TaxonomyOptions:
    """Each setting is also a flag. None leaves it to detection, and a `path_separator` of "" means no separator.

    The documents share these flags, and may be saved another way. So `encoding` applies only to a file that is not
    Unicode, and `delimiter` only to one whose lines hold it.
    """

    language: str | None = None
    path_separator: str | None = None
    sheet: str | None = None
    encoding: str | None = None
    delimiter: str | None = None

    def choose_language(self, tags: Iterable[str]) -> str:
        """Return `language`, or by default English if any name has it, or else the commonest of the names' tags."""
        counts = Counter(tag.lower() for tag in tags if tag)
        wanted = (self.language or "en").lower().replace("_", "-")
        if not counts or any(language_rank(tag, wanted) <= SAME_LANGUAGE for tag in counts):
            return wanted
        if self.language:
            raise unknown("--language", self.language, sorted(counts))
        return min(counts, key=lambda tag: (-counts[tag], tag))


SAME_LANGUAGE, UNTAGGED = 1, 2


def language_rank(tag: str, language: str) -> int:
    """Rank a text's language tag, best first: the very tag, the same language, no tag, English, and any other."""
    base = tag.lower().partition("-")[0]
    return [tag.lower() == language, base == language.partition("-")[0], not tag, base == "en", True].index(True)

"""The settings that say how a taxonomy file is read."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

from pydantic import BeforeValidator

from htc_gym.io.options import ReadOptions
from htc_gym.utils.errors import unknown
from htc_gym.utils.validation import Settings, validate

# The ranks of a text's language tag, best first
SAME_TAG = 0
SAME_LANGUAGE = 1
UNTAGGED = 2
ENGLISH = 3
OTHER_LANGUAGE = 4


def _as_texts(setting: Any) -> tuple[str, ...]:
    """A setting's one value or several, as texts. None is no value."""
    values = setting if isinstance(setting, list | tuple) else [setting]
    return tuple(str(value) for value in values if value is not None)


_Values = Annotated[tuple[str, ...], BeforeValidator(_as_texts)]


class TaxonomySettings(Settings):
    """Each is also a flag, and takes one value or several. A value such as `groups.csv:code` is for that file alone."""

    taxonomy_id_column: _Values = ()
    taxonomy_name_column: _Values = ()
    taxonomy_parent_column: _Values = ()
    taxonomy_children_column: _Values = ()
    taxonomy_level_column: _Values = ()
    taxonomy_path_column: _Values = ()
    taxonomy_depth_column: _Values = ()
    taxonomy_description_column: _Values = ()
    taxonomy_synonym_column: _Values = ()
    taxonomy_retired_column: _Values = ()
    taxonomy_tree: _Values = ()
    taxonomy_code_lengths: _Values = ()
    taxonomy_empty_level: _Values = ()
    taxonomy_path_separator: _Values = ()
    taxonomy_header_row: _Values = ()
    taxonomy_sheet: _Values = ()
    taxonomy_delimiter: _Values = ()
    taxonomy_encoding: _Values = ()


def own_flags(settings: Mapping[str, Any]) -> tuple[tuple[str, str], ...]:
    """Pick the taxonomy's own settings out of any others, as a pair for each value."""
    flags = []
    for name in TaxonomySettings.model_fields:
        flags += [(name, value) for value in _as_texts(settings.get(name))]
    return tuple(flags)


@dataclass(frozen=True)
class TaxonomyOptions:
    """What is known of a taxonomy's files before they are opened.

    Attributes:
        language: The tag of the language to take names in.
        flags: The taxonomy's own settings, such as `("taxonomy_id_column", "Code")`.
        documents: The documents' settings. Their sheet, encoding, delimiter and path separator serve where the
            taxonomy has none of its own, and they suit its file.
        shared: The flags that are given for several files, so that this one may lack their columns.
    """

    language: str | None = None
    flags: tuple[tuple[str, str], ...] = ()
    documents: ReadOptions = ReadOptions()  # noqa: RUF009 (It is frozen.)
    shared: tuple[tuple[str, str], ...] = ()

    def values(self, name: str) -> list[str]:
        """List the values of the setting `taxonomy_<name>`."""
        return [value for setting, value in self.flags if setting == f"taxonomy_{name}"]

    def value(self, name: str) -> str | None:
        """The last value of the setting `taxonomy_<name>`, if it has any."""
        values = self.values(name)
        return values[-1] if values else None

    def text_setting(self, name: str) -> str | None:
        """The encoding, delimiter or path separator, which may be spelled as the documents' is: `tab`, `none`."""
        parsed = validate(ReadOptions, {name: self.value(name)}, f"taxonomy_{name}")
        return getattr(parsed, name)

    def column_titles(self) -> list[str]:
        """List what the flags call columns, without the value in `Status=obsolete`."""
        titles = [column_title(setting, value) for setting, value in self.flags if setting.endswith("_column")]
        return [title for title in titles if title != "none"]

    def for_file(self, name: str, names: Sequence[str]) -> "TaxonomyOptions":
        """Keep the flags for one of several files. One that names the file replaces those that name none."""
        prefix = f"{name}:"
        own = []
        for setting, value in dict.fromkeys(self.flags):
            if value.startswith(prefix):
                own.append((setting, value.removeprefix(prefix)))
        replaced = {setting for setting, _ in own}
        all_prefixes = tuple(f"{other}:" for other in names)
        common = []
        for setting, value in self.flags:
            if setting not in replaced and not value.startswith(all_prefixes):
                common.append((setting, value))
        shared = tuple(common) if len(names) > 1 else ()
        return replace(self, flags=tuple(common + own), shared=shared)

    def choose_language(self, tags: Iterable[str]) -> str:
        """Return `language`, or by default English if any name has it, or else the commonest of the names' tags."""
        counts = Counter(tag.lower() for tag in tags if tag)
        wanted = (self.language or "en").lower().replace("_", "-")
        if not counts or any(language_rank(tag, wanted) <= SAME_LANGUAGE for tag in counts):
            return wanted
        if self.language:
            raise unknown("--language", self.language, sorted(counts))
        return min(counts, key=lambda tag: (-counts[tag], tag))


def column_title(setting: str, value: str) -> str:
    """The column that a flag's value names. Only that of retired labels may go on, as in `Status=obsolete`."""
    if setting == "taxonomy_retired_column":
        return value.partition("=")[0]
    return value


def language_rank(tag: str, language: str) -> int:
    """Rank a text's language tag by how well it suits `language`. The lowest rank is best."""
    tag = tag.lower()
    base = tag.partition("-")[0]
    if tag == language:
        return SAME_TAG
    if base == language.partition("-")[0]:
        return SAME_LANGUAGE
    if not tag:
        return UNTAGGED
    if base == "en":
        return ENGLISH
    return OTHER_LANGUAGE

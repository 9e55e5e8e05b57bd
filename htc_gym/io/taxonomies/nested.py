"""Taxonomies as JSON, YAML or Python data: nested names, nested nodes, lists of records, pairs or paths."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from htc_gym.io.detect.levels import is_level
from htc_gym.io.tables.records import cell_of, table_of
from htc_gym.io.tables.table import Table, column_name
from htc_gym.io.taxonomies import checks, headers, nodes
from htc_gym.io.taxonomies.codes import are_codes, parents_from_codes
from htc_gym.io.taxonomies.draft import ROOT_WORDS, Draft, from_paths
from htc_gym.io.taxonomies.options import TaxonomyOptions, language_rank
from htc_gym.io.taxonomies.paths import split_paths
from htc_gym.io.taxonomies.tables import from_table
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import list_first_few, log

_WRAPPER_KEYS = ("taxonomy", "hierarchy", "categories", "labels", "data", "root", "verticals")
_METADATA_KEYS = ("meta", "metadata", "info")
_LANGUAGE_TAG = re.compile(r"[a-z]{2}(-[A-Za-z]{2,4})?")


def from_data(data: Any, path: Path, options: TaxonomyOptions) -> Draft:
    """Read a taxonomy from parsed data, which must hold only strings, lists and dicts."""
    data = _with_text_keys(data)
    if translations := list(_translations(data)):
        language = options.choose_language(tag for holder, key in translations for tag in holder[key])
        for holder, key in translations:
            holder[key] = holder[key][min(holder[key], key=lambda tag: language_rank(tag, language))]
    data = _unwrap(data, path)
    if isinstance(data, list) and data:
        if isinstance(data[0], dict) and {"text", "token", "doc_token"} & data[0].keys():
            raise InputError("this looks like documents, not a taxonomy")
        if all(isinstance(item, str) for item in data):
            return from_paths(path, split_paths(path, data, options))[0]
        if all(isinstance(item, list) and all(isinstance(part, str) for part in item) for item in data):
            if all(len(item) == 2 for item in data):
                return Draft(path, [(parent, child) for parent, child in data])
            return from_paths(path, [tuple(item) for item in data])[0]
    if records := _records(data):
        return from_table(table_of(path, enumerate(records, 1)), options)
    if isinstance(data, dict) and not nodes.is_node(data):
        if table := _table_of_strings(data, path):
            return from_table(table, options)
        if _is_adjacency(data):
            return nodes.from_adjacency(data, path)
    return nodes.from_nesting(data, path)


def _with_text_keys(data: Any) -> Any:
    """Copy the data with its keys cleaned as its values are. In Python a key may be a number, or None for the root."""
    if isinstance(data, dict):
        return {"" if key is None else cell_of(str(key)): _with_text_keys(value) for key, value in data.items()}
    return list(map(_with_text_keys, data)) if isinstance(data, list) else data


def _translations(data: Any) -> Iterator[tuple[Any, Any]]:
    """Find the dicts and keys of names such as `"name": {"en": "Shoes", "de": "Schuhe"}`."""
    for key, value in data.items() if isinstance(data, dict) else enumerate(data) if isinstance(data, list) else []:
        is_tagged = isinstance(value, dict) and value and all(map(_LANGUAGE_TAG.fullmatch, value))
        if is_tagged and all(value.values()) and column_name(key) in (*headers.NAMES, *nodes.DETAIL_KEYS):
            yield data, key
        else:
            yield from _translations(value)


def _unwrap(data: Any, path: Path) -> Any:
    """Take the taxonomy from under a key such as `categories`. The other keys may hold a version or a title."""
    if not isinstance(data, dict):
        return data
    wrapped = [key for key, value in data.items() if not isinstance(value, str) and key not in _METADATA_KEYS]
    if nodes.is_node(data):
        # A `name` beside `labels` is the name of the taxonomy itself.
        wrapped = [key for key in wrapped if key not in headers.CHILDREN] if len(wrapped) == 1 else []
    if len(wrapped) != 1 or wrapped[0] not in _WRAPPER_KEYS:
        return data
    if others := [key for key in data if key != wrapped[0]]:
        log.info("%s: reading %r, and not %s", path, wrapped[0], list_first_few(others))
    return data[wrapped[0]]


def _records(data: Any) -> list[dict[str, Any]]:
    """Return the rows of a table, if the data are records that refer to one another and are not nested."""
    if isinstance(data, dict) and (records := _from_node_link(data)):
        return records
    if isinstance(data, dict) and not nodes.is_node(data):
        if not all(isinstance(value, dict) for value in data.values()):
            return []
        # Records may be keyed by their ids. But `{"Family": {"Parents": [...]}}` is nested names.
        records = [{"id": key} | value for key, value in data.items()]
        links = [
            link for record in records for key, value in record.items() if _is_link(key) for link in _as_list(value)
        ]
        return records if 2 * sum(str(link) in data for link in links) > len(links) and not _has_nodes(records) else []
    if not isinstance(data, list) or not all(isinstance(item, dict) for item in data):
        return []
    keys = {column_name(key) for item in data for key in item}
    if any(map(headers.is_parent, keys)):
        return [] if _has_nodes(data) and not _lists_own_items(data) else data
    if any(pair[0] in keys and pair[1] in keys for pair in headers.EDGE_PAIRS) or _lists_own_items(data):
        return data
    # Shopify's JSON holds one list of records for each top-level category.
    if grouped := [record for item in data for record in _as_list(item.get("categories")) if isinstance(record, dict)]:
        return grouped if any(headers.is_parent(column_name(key)) for key in grouped[0]) else []
    is_flat = all(isinstance(value, str) for item in data for key, value in item.items() if key not in headers.SYNONYMS)
    codes = [str(item.get("code", item.get("id", ""))) for item in data]
    has_columns = keys & set(headers.PATHS) or any(map(is_level, keys))
    return data if is_flat and (has_columns or parents_from_codes(codes, "code" in keys)) else []


def _from_node_link(data: dict[str, Any]) -> list[dict[str, Any]]:
    """Turn a graph's `nodes` and `edges` or `links`, as networkx and D3 save them, into records with parents."""
    found, links = _as_list(data.get("nodes")), _as_list(data.get("edges") or data.get("links"))
    if not links or not all(isinstance(link, dict) and {"source", "target"} <= link.keys() for link in links):
        return []
    if not all(isinstance(node, dict) for node in found) or data.get("directed") == "false":
        raise InputError("expected a directed graph whose nodes are objects with an id")
    parents = defaultdict(list)
    for link in links:
        parents[str(link["target"])].append(link["source"])
    records = [node | {"parents": parents.pop(str(node.get("id")), [])} for node in found]
    return records + [{"id": label, "parents": above} for label, above in parents.items()]


def _is_link(key: Any) -> bool:
    return headers.is_parent(name := column_name(key)) or name == "children"


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _has_nodes(records: list[dict[str, Any]]) -> bool:
    return any(isinstance(child, dict) for record in records for child in _as_list(record.get("children")))


def _lists_own_items(records: list[dict[str, Any]]) -> bool:
    """Whether the records' children are mostly other records of the same list, as in Shopify's YAML."""
    ids = {label for record in records if isinstance(label := record.get("id") or record.get("name"), str)} - {""}
    children = [child for record in records for child in _as_list(record.get("children") or record.get("child_ids"))]
    found = sum(str(child.get("id", "") if isinstance(child, dict) else child) in ids for child in children)
    has_ids = all(record.get("id") for record in records)
    return 2 * found > len(children) or (has_ids and found > 0 and not _has_nodes(records))


def _table_of_strings(data: dict[str, Any], path: Path) -> Table | None:
    """Read a dict of single strings, which seldom means that every parent has exactly one child."""
    if len(data) < 2 or not all(isinstance(value, str) for value in data.values()):
        return None
    keys, values = list(data), [value for value in data.values() if value]
    is_shared = max(Counter(values).values(), default=0) > 1
    if not values or checks.are_sentences(values):
        return None
    if 2 * sum(value in keys and data.get(value) != value for value in set(values)) > len(set(values)) and is_shared:
        titles = ["child", "parent"]
    elif are_codes(keys) and not are_codes(values):
        titles = ["code", "name"]
    elif len(values) == len(keys) and all(map(str.isdigit, values)) and not is_shared and not are_codes(keys):
        titles = ["name", "id"]
    else:
        if len(values) == len(keys):
            log.warning("%s: each key is read as the parent of its value. If not, give [parent, child] pairs", path)
        return None
    log.info("%s: the keys and values are read as %s and %s", path, *titles)
    return Table(path, titles, [(row, [key, value]) for row, (key, value) in enumerate(data.items(), 1)])


def _is_adjacency(data: dict[str, Any]) -> bool:
    """Whether the dict is `{parent: [children]}` in which a child is a key too. Otherwise its keys are top-level."""
    lists = {key: value for key, value in data.items() if isinstance(value, list)}
    listed = {child for children in lists.values() for child in children if isinstance(child, str)}
    if len(lists) == len(data) and all(isinstance(child, str) for children in lists.values() for child in children):
        return "" in data or not listed.isdisjoint(data)
    has_root = any((key or "root").casefold() in ROOT_WORDS for key in lists)
    return any(data[child] or has_root for child in listed.intersection(data))

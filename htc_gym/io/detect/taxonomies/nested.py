"""Taxonomies as JSON, YAML or Python data: nested names, nested nodes, lists of records, pairs or paths."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from htc_gym.io.detect.readings import Reading
from htc_gym.io.detect.taxonomies import checks, headers
from htc_gym.io.detect.taxonomies.choice import either, read_grid
from htc_gym.io.detect.taxonomies.codes import are_codes
from htc_gym.io.detect.taxonomies.nodes import DETAIL_KEYS, Walker, is_text
from htc_gym.io.tables.records import cell_of, table_of
from htc_gym.io.tables.table import Table, column_name
from htc_gym.io.taxonomies.draft import ROOT_WORDS, Draft, from_paths
from htc_gym.io.taxonomies.layout import Grid
from htc_gym.io.taxonomies.options import TaxonomyOptions, language_rank
from htc_gym.taxonomy import split_path
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import list_first_few, log

_WRAPPER_KEYS = ("taxonomy", "hierarchy", "categories", "labels", "data", "root", "verticals", "id2label")
_RECORD_KEYS = ("items", "results", "records", "concepts", "terms")
_METADATA_KEYS = ("meta", "metadata", "info")
_LANGUAGE_TAG = re.compile(r"[a-z]{2}(-[A-Za-z]{2,4})?")


def from_data(data: Any, path: Path, options: TaxonomyOptions, as_typed: bool = False) -> Draft:
    """Read parsed data, which holds only strings, lists and dicts. With `as_typed`, only ` > ` makes a name a path."""
    data = _with_text_keys(data)
    # A flag such as `name.de` picks its own language.
    flagged = {title.partition(".")[0] for title in options.column_titles() if "." in title}
    translations = [(holder, key) for holder, key in _translations(data) if key not in flagged]
    language = options.choose_language(tag for holder, key in translations for tag in holder[key])
    for holder, key in translations:
        holder[key] = holder[key][min(holder[key], key=lambda tag: language_rank(tag, language))]
    walker = Walker(path, options)
    data = _unwrap(data, walker)
    if isinstance(data, list) and data:
        if isinstance(data[0], dict) and {"text", "token", "doc_token"} & data[0].keys():
            if not options.column_titles():
                raise InputError("this looks like documents. If it is a taxonomy, give --taxonomy-name-column")
        elif all(isinstance(item, str) for item in data):
            if as_typed:
                return from_paths(path, list(map(split_path, data)))[0]
            table = Table(path, ["name"], [(row, [item]) for row, item in enumerate(data, 1) if item])
            return read_grid(Grid(table, is_text=True), options)
        elif all(isinstance(item, list) and all(isinstance(part, str) for part in item) for item in data):
            if all(len(item) == 2 for item in data):
                return Draft(path, [(parent, child) for parent, child in data])
            return from_paths(path, [tuple(item) for item in data])[0]
    records = _records(data, walker)
    if records:
        draft = read_grid(Grid(table_of(path, enumerate(records, 1))), options)
        return replace(draft, prefers_names=False)
    is_keyed = isinstance(data, dict) and not walker.is_node(data)
    strings = _table_of_strings(data, path) if is_keyed else None
    if strings:
        return read_grid(Grid(strings), options)
    draft = walker.read(data, is_adjacency=is_keyed and _is_adjacency(data))
    if not walker.other_lists or options.values("children_column") or any(parent for parent, _ in draft.edges):
        return draft
    ways = []
    for key in [*walker.other_lists[:4], "none"]:
        flag = ("taxonomy_children_column", key)
        read = partial(from_data, data, path, replace(options, flags=(*options.flags, flag)))
        ways.append((Reading("No key holds children" if key == "none" else f"{key[:60]!r} holds them", [flag]), read))
    return either(f"the key {walker.other_lists[0][:60]!r} may hold the children", ways)


def _with_text_keys(data: Any) -> Any:
    """Copy the data with its keys cleaned as its values are. In Python a key may be a number, or None for the root."""
    if isinstance(data, dict):
        return {"" if key is None else cell_of(str(key)): _with_text_keys(value) for key, value in data.items()}
    return list(map(_with_text_keys, data)) if isinstance(data, list) else data


def _translations(data: Any) -> Iterator[tuple[Any, Any]]:
    """Find the dicts and keys of names such as `"name": {"en": "Shoes", "de": "Schuhe"}`."""
    for key, value in data.items() if isinstance(data, dict) else enumerate(data) if isinstance(data, list) else []:
        is_tagged = isinstance(value, dict) and value and all(map(_LANGUAGE_TAG.fullmatch, value))
        if is_tagged and all(value.values()) and column_name(key) in (*headers.NAMES, *DETAIL_KEYS):
            yield data, key
        else:
            yield from _translations(value)


def _unwrap(data: Any, walker: Walker) -> Any:
    """Take the taxonomy from under a key such as `categories`. The other keys may hold a version or a title."""
    if not isinstance(data, dict):
        return data
    wrapped = [key for key, value in data.items() if not isinstance(value, str) and key not in _METADATA_KEYS]
    lists = [key for key in wrapped if walker.holds_nodes(data[key])]
    if walker.is_node(data) and any(column_name(key) in walker.children_keys for key in wrapped):
        return data
    # Beside a version or a date, a list of nodes is the taxonomy whatever its key.
    if len(lists) == 1 and not walker.is_node(data) and (lists[0] in _RECORD_KEYS or any(map(is_text, data.values()))):
        wrapped = lists
    elif len(wrapped) != 1 or wrapped[0] not in _WRAPPER_KEYS:
        return data
    others = [key for key in data if key != wrapped[0]]
    if others:
        log.info("%s: reading %r, and not %s", walker.path, wrapped[0], list_first_few(others))
    return data[wrapped[0]]


def _records(data: Any, walker: Walker) -> list[dict[str, Any]]:
    """Return the rows of a table, if the data are records that are not nested."""
    if isinstance(data, dict):
        if walker.is_node(data) or not all(isinstance(value, dict) for value in data.values()):
            return _from_node_link(data)
        # Records may be keyed by their ids. But `{"Family": {"Parents": [...]}}` is nested names.
        records = [{"id": key} | value for key, value in data.items()]
        links = [link for row in records for key, value in row.items() if _is_link(key) for link in _as_list(value)]
        are_linked = 2 * sum(str(link) in data for link in links) > len(links) or walker.options.values("parent_column")
        return records if are_linked and not _has_nodes(records) else []
    if not isinstance(data, list) or not all(isinstance(item, dict) for item in data):
        return []
    # Shopify's JSON holds one list of records for each top-level category.
    grouped = [record for item in data for record in _as_list(item.get("categories")) if isinstance(record, dict)]
    if grouped and any(headers.is_parent(column_name(key)) for key in grouped[0]):
        return grouped
    keys = {column_name(key) for item in data for key in item}
    if _lists_own_items(data, walker) or (any(map(headers.is_parent, keys)) and not _has_nodes(data)):
        return data
    if walker.options.column_titles() and not walker.options.values("children_column"):
        return [] if _has_nodes(data) else data
    values = [(column_name(key), value) for item in data for key, value in item.items() if value]
    if any(key in walker.children_keys or walker.may_be_children(key, value) for key, value in values):
        return []
    are_alike = len(data) > 1 and all(item.keys() == data[0].keys() for item in data)
    return data if are_alike or all(any(headers.is_known(column_name(key)) for key in item) for item in data) else []


def _from_node_link(data: dict[str, Any]) -> list[dict[str, Any]]:
    """Turn a graph's `nodes` and `edges` or `links`, as networkx and D3 save them, into records with parents."""
    found = _as_list(data.get("nodes"))
    links = _as_list(data.get("edges") or data.get("links"))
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
    return headers.is_parent(column_name(key)) or column_name(key) == "children"


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _has_nodes(records: list[dict[str, Any]]) -> bool:
    return any(isinstance(child, dict) for record in records for child in _as_list(record.get("children")))


def _lists_own_items(records: list[dict[str, Any]], walker: Walker) -> bool:
    """Whether the records' children are mostly other records of the same list, as in Shopify's YAML."""
    id_key = walker.options.value("id_column") or "id"
    children_key = walker.options.value("children_column") or "children"
    ids = {str(record.get(id_key) or record.get("name")) for record in records}
    children = [child for record in records for child in _as_list(record.get(children_key) or record.get("child_ids"))]
    found = sum(str(child.get("id", "") if isinstance(child, dict) else child) in ids for child in children)
    has_ids = all(record.get(id_key) for record in records)
    return 2 * found > len(children) or (has_ids and found > 0 and not _has_nodes(records))


def _table_of_strings(data: dict[str, Any], path: Path) -> Table | None:
    """Read a dict of single strings, which seldom means that every parent has exactly one child."""
    if len(data) < 2 or not all(isinstance(value, str) for value in data.values()):
        return None
    keys = list(data)
    values = [value for value in data.values() if value]
    is_shared = max(Counter(values).values(), default=0) > 1
    if not values or checks.are_sentences(values):
        return None
    rows = [(row, [key, value]) for row, (key, value) in enumerate(data.items(), 1)]
    if 2 * sum(value in data and data[value] != value for value in set(values)) > len(set(values)) and is_shared:
        return Table(path, ["child", "parent"], rows)
    if are_codes(keys) and not are_codes(values):
        return Table(path, ["code", "name"], rows)
    if len(values) < len(keys):
        return None
    if all(map(str.isdigit, values)) and not is_shared and not are_codes(keys):
        return Table(path, ["name", "id"], rows)
    return Table(path, ["1", "2"], rows, has_header=False)


def _is_adjacency(data: dict[str, Any]) -> bool:
    """Whether the dict is `{parent: [children]}` in which a child is a key too. Otherwise its keys are top-level."""
    lists = {key: value for key, value in data.items() if isinstance(value, list)}
    listed = {child for children in lists.values() for child in children if isinstance(child, str)}
    if len(lists) == len(data) and all(isinstance(child, str) for children in lists.values() for child in children):
        return "" in data or not listed.isdisjoint(data)
    has_root = any((key or "root").casefold() in ROOT_WORDS for key in lists)
    return any(data[child] or has_root for child in listed.intersection(data))

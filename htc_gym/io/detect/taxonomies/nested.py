"""Taxonomies as JSON, YAML or Python data: nested names, nested nodes, lists of records, pairs or paths."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from htc_gym.io.detect.readings import Reading
from htc_gym.io.detect.taxonomies import headers
from htc_gym.io.detect.taxonomies.cells import are_sentences
from htc_gym.io.detect.taxonomies.choice import Alternative, offer_alternatives, read_grid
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
    _keep_one_language(data, options)
    walker = Walker(path, options)
    data = _unwrap(data, walker)
    if isinstance(data, list) and data:
        _refuse_documents(data[0], options)
        if _is_list_of_strings(data):
            return _from_strings(data, path, options, as_typed)
        if all(map(_is_list_of_strings, data)):
            return _from_pairs_or_paths(data, path)
    records = _records(data, walker)
    if records:
        draft = read_grid(Grid(table_of(path, enumerate(records, 1))), options)
        return replace(draft, prefers_names=False)

    is_keyed = isinstance(data, dict) and not walker.is_node(data)
    if is_keyed:
        table = _table_of_strings(data, path)
        if table is not None:
            return read_grid(Grid(table), options)
    draft = walker.read(data, is_adjacency=is_keyed and _is_adjacency(data))
    if draft.is_flat() and walker.other_lists and not options.values("children_column"):
        return _offer_children_keys(data, path, options, walker.other_lists)
    return draft


def _is_list_of_strings(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _refuse_documents(first_item: Any, options: TaxonomyOptions) -> None:
    has_text = isinstance(first_item, dict) and any(key in first_item for key in ("text", "token", "doc_token"))
    if has_text and not options.column_titles():
        raise InputError("this looks like documents. If it is a taxonomy, give --taxonomy-name-column")


def _from_strings(names: list[str], path: Path, options: TaxonomyOptions, as_typed: bool) -> Draft:
    if as_typed:
        draft, _ = from_paths(path, list(map(split_path, names)))
        return draft
    table = Table(path, ["name"], [(row, [name]) for row, name in enumerate(names, 1) if name])
    return read_grid(Grid(table, is_text=True), options)


def _from_pairs_or_paths(lists: list[list[str]], path: Path) -> Draft:
    """If every list has two items, they are a parent and a child. Otherwise each list is a path."""
    if all(len(items) == 2 for items in lists):
        return Draft(path, [(parent, child) for parent, child in lists])
    draft, _ = from_paths(path, list(map(tuple, lists)))
    return draft


def _offer_children_keys(data: Any, path: Path, options: TaxonomyOptions, keys: list[str]) -> Draft:
    """Return a draft whose doubt offers each of `keys`, and none of them, as the key of the children."""
    alternatives = []
    for key in [*keys[:4], "none"]:
        flag = ("taxonomy_children_column", key)
        words = "No key holds children" if key == "none" else f"{key[:60]!r} holds them"
        read = partial(from_data, data, path, replace(options, flags=(*options.flags, flag)))
        alternatives.append(Alternative(Reading(words, [flag]), read))
    return offer_alternatives(f"the key {keys[0][:60]!r} may hold the children", alternatives)


def _with_text_keys(data: Any) -> Any:
    """Copy the data with its keys cleaned as its values are. In Python a key may be a number, or None for the root."""
    if isinstance(data, list):
        return list(map(_with_text_keys, data))
    if not isinstance(data, dict):
        return data
    copy = {}
    for key, value in data.items():
        text = "" if key is None else cell_of(str(key))
        copy[text] = _with_text_keys(value)
    return copy


def _keep_one_language(data: Any, options: TaxonomyOptions) -> None:
    """Replace each dict of translations, in place, by its text in the best language."""
    # A flag such as `name.de` picks its own language.
    flagged = {title.partition(".")[0] for title in options.column_titles() if "." in title}
    places = [(holder, key) for holder, key in _translations(data) if key not in flagged]
    language = options.choose_language(chain.from_iterable(holder[key] for holder, key in places))
    for holder, key in places:
        by_tag = holder[key]
        best_tag = min(by_tag, key=lambda tag: language_rank(tag, language))
        holder[key] = by_tag[best_tag]


def _translations(data: Any) -> Iterator[tuple[Any, Any]]:
    """Find the dicts and keys of names such as `"name": {"en": "Shoes", "de": "Schuhe"}`."""
    if isinstance(data, list):
        for item in data:
            yield from _translations(item)
    elif isinstance(data, dict):
        for key, value in data.items():
            if _is_keyed_by_language(value) and column_name(key) in (*headers.NAMES, *DETAIL_KEYS):
                yield data, key
            else:
                yield from _translations(value)


def _is_keyed_by_language(value: Any) -> bool:
    if not isinstance(value, dict) or not value:
        return False
    return all(map(_LANGUAGE_TAG.fullmatch, value)) and all(value.values())


def _unwrap(data: Any, walker: Walker) -> Any:
    """Take the taxonomy from under a key such as `categories`. The other keys may hold a version or a title."""
    if not isinstance(data, dict):
        return data
    key = _wrapper_key(data, walker)
    if key is None:
        return data
    others = [other for other in data if other != key]
    if others:
        log.info("%s: reading %r, and not %s", walker.path, key, list_first_few(others))
    return data[key]


def _wrapper_key(data: dict[str, Any], walker: Walker) -> str | None:
    nested = [key for key, value in data.items() if not isinstance(value, str) and key not in _METADATA_KEYS]
    if walker.is_node(data):
        if any(column_name(key) in walker.children_keys for key in nested):
            return None
    else:
        lists = [key for key in nested if walker.holds_nodes(data[key])]
        # Beside a version or a date, a list of nodes is the taxonomy whatever its key.
        if len(lists) == 1 and (lists[0] in _RECORD_KEYS or any(map(is_text, data.values()))):
            return lists[0]
    if len(nested) == 1 and nested[0] in _WRAPPER_KEYS:
        return nested[0]
    return None


def _records(data: Any, walker: Walker) -> list[dict[str, Any]]:
    """Return the rows of a table, if the data are records that are not nested. Otherwise return nothing."""
    if isinstance(data, dict):
        if walker.is_node(data) or not _are_dicts(data.values()):
            return _from_node_link(data)
        return _keyed_records(data, walker.options)
    if not isinstance(data, list) or not _are_dicts(data):
        return []
    # Shopify's JSON holds one list of records for each top-level category.
    grouped = []
    for item in data:
        grouped += [record for record in _as_list(item.get("categories")) if isinstance(record, dict)]
    if grouped and _has_parent_key(grouped[0]):
        return grouped
    return data if _are_flat_records(data, walker) else []


def _are_dicts(values: Iterable[Any]) -> bool:
    return all(isinstance(value, dict) for value in values)


def _has_parent_key(keys: Iterable[str]) -> bool:
    return any(headers.is_parent(column_name(key)) for key in keys)


def _keyed_records(data: dict[str, dict[str, Any]], options: TaxonomyOptions) -> list[dict[str, Any]]:
    """Return records that are keyed by their ids, and link to those. `{"Family": {"Parents": [...]}}` is not one."""
    records = [{"id": key} | value for key, value in data.items()]
    links = []
    for record in records:
        for key, value in record.items():
            if _is_link(key):
                links += _as_list(value)
    are_linked = 2 * sum(str(link) in data for link in links) > len(links)
    if (are_linked or options.values("parent_column")) and not _has_nodes(records):
        return records
    return []


def _are_flat_records(records: list[dict[str, Any]], walker: Walker) -> bool:
    """Whether a list of dicts is the rows of a table, and not of nodes that hold their children."""
    if _lists_own_items(records, walker):
        return True
    if _has_parent_key(set(chain.from_iterable(records))) and not _has_nodes(records):
        return True
    if walker.options.column_titles() and not walker.options.values("children_column"):
        return not _has_nodes(records)
    for record in records:
        for key, value in record.items():
            name = column_name(key)
            if value and (name in walker.children_keys or walker.may_be_children(name, value)):
                return False
    are_alike = len(records) > 1 and all(record.keys() == records[0].keys() for record in records)
    return are_alike or all(map(_has_known_key, records))


def _has_known_key(record: dict[str, Any]) -> bool:
    return any(headers.is_known(column_name(key)) for key in record)


def _from_node_link(data: dict[str, Any]) -> list[dict[str, Any]]:
    """Turn a graph's `nodes` and `edges` or `links`, as networkx and D3 save them, into records with parents."""
    nodes = _as_list(data.get("nodes"))
    links = _as_list(data.get("edges") or data.get("links"))
    if not links or not all(isinstance(link, dict) and {"source", "target"} <= link.keys() for link in links):
        return []
    if not _are_dicts(nodes) or data.get("directed") == "false":
        raise InputError("expected a directed graph whose nodes are objects with an id")
    parents = defaultdict(list)
    for link in links:
        parents[str(link["target"])].append(link["source"])
    records = []
    for node in nodes:
        own_parents = parents.pop(str(node.get("id")), [])
        records.append(node | {"parents": own_parents})
    unlisted = [{"id": label, "parents": above} for label, above in parents.items()]
    return records + unlisted


def _is_link(key: Any) -> bool:
    return headers.is_parent(column_name(key)) or column_name(key) == "children"


def _as_list(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    return [value] if value else []


def _has_nodes(records: list[dict[str, Any]]) -> bool:
    """Whether any record's children are objects."""
    children = chain.from_iterable(_as_list(record.get("children")) for record in records)
    return any(isinstance(child, dict) for child in children)


def _lists_own_items(records: list[dict[str, Any]], walker: Walker) -> bool:
    """Whether the records' children are mostly other records of the same list, as in Shopify's YAML."""
    id_key = walker.options.value("id_column") or "id"
    children_key = walker.options.value("children_column") or "children"
    ids = {str(record.get(id_key) or record.get("name")) for record in records}
    child_ids = []
    for record in records:
        for child in _as_list(record.get(children_key) or record.get("child_ids")):
            child_id = child.get("id", "") if isinstance(child, dict) else child
            child_ids.append(str(child_id))
    listed = sum(child_id in ids for child_id in child_ids)
    if 2 * listed > len(child_ids):
        return True
    return listed > 0 and all(record.get(id_key) for record in records) and not _has_nodes(records)


def _table_of_strings(data: dict[str, Any], path: Path) -> Table | None:
    """Read a dict of single strings as two columns. It seldom means that every parent has exactly one child."""
    if len(data) < 2 or not all(isinstance(value, str) for value in data.values()):
        return None
    keys = list(data)
    values = [value for value in data.values() if value]
    if not values or are_sentences(values):
        return None
    distinct = set(values)
    values_repeat = len(distinct) < len(values)
    other_keys = [value for value in distinct if value in data and data[value] != value]
    rows = [(row, [key, value]) for row, (key, value) in enumerate(data.items(), 1)]
    if values_repeat and 2 * len(other_keys) > len(distinct):
        return Table(path, ["child", "parent"], rows)
    if are_codes(keys) and not are_codes(values):
        return Table(path, ["code", "name"], rows)
    if len(values) < len(keys):
        return None
    if all(map(str.isdigit, values)) and not values_repeat and not are_codes(keys):
        return Table(path, ["name", "id"], rows)
    return Table(path, ["1", "2"], rows, has_header=False)


def _is_adjacency(data: dict[str, Any]) -> bool:
    """Whether the dict is `{parent: [children]}` in which a child is a key too. Otherwise its keys are top-level."""
    lists = {key: value for key, value in data.items() if isinstance(value, list)}
    children = {child for child in chain.from_iterable(lists.values()) if isinstance(child, str)}
    children_with_keys = children.intersection(data)
    if all(map(_is_list_of_strings, data.values())):
        return "" in data or bool(children_with_keys)
    has_root = any(not key or key.casefold() in ROOT_WORDS for key in lists)
    return any(data[child] or has_root for child in children_with_keys)

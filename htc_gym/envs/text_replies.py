"""Reading a language model's reply, and writing the reply that stands for each action."""

import json
import re
from collections import defaultdict
from collections.abc import Container, Iterator
from difflib import SequenceMatcher
from itertools import count, islice
from typing import Literal, NamedTuple

from htc_gym.taxonomy import Taxonomy, marked
from htc_gym.utils.errors import suggest

# Every character at which `str.splitlines` ends a line, with its escape in JSON.
LINE_BREAK_ESCAPES = {ord(mark): json.dumps(mark)[1:-1] for mark in "\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"}

# What a model may put around a name or a command.
_SURROUNDING_MARKS = "`*\"'. \u201c\u201d\u2018\u2019"
_MARKS = rf"[{_SURROUNDING_MARKS}_]*"
_BRACKETS = {"[]", "{}", "()", "<>", "__"}
_BULLET = re.compile(r"([-*•>]|#+|\d{1,3}[.)])\s+")  # A longer number is a label's code.
_COMMAND = re.compile(rf"{_MARKS}(?P<verb>file|ask)(\**:+\**\s*|\**\s+)", re.IGNORECASE)
# Such as "**Label:**", "Final answer:" or "The best category is".
_LEAD_IN = re.compile(
    rf"{_MARKS}((the|my|final|next|best|correct|chosen|predicted|most|relevant|appropriate) )*"
    r"((?P<label>labels?|category|categories|class|classification|topic|tag)( name)?"
    r"|answer|reply|response|output|action|decision)"
    r"( is\b:?|[*_\"' ]*:)(\*+(?=\s|$)|_+(?=\s|$))?\s*",
    re.IGNORECASE,
)
_CODE_FENCE = re.compile(r"```\w*")
# Where an explanation may start. A comma alone is no such place, since it also separates the labels of a list.
_EXPLANATION = re.compile(
    r"[.!:] |(?<=[?*`\"\u201d]) | (-+|\u2013) | ?\u2014 ?| (?=\()|[,;]? (?=(because|since)\b)|[,;] (?=(as|which|it)\b)",
    re.IGNORECASE,
)
# Without punctuation, only these words show that STOP is not the start of a name, or the subject of a sentence.
_AFTER_STOP = re.compile(
    r"stop[*`\"']*([,;!\u2026] ?| (?=(now|here|no|nothing|all|that|this|there|the|i|we|as)\b))", re.IGNORECASE
)
_REFUSAL = re.compile(r"\W*(no\W*$|not\b|(it |this )?(does|is|would)( not|n.t)\b)", re.IGNORECASE)
_CONJUNCTION = re.compile(r"\W*(and|or|also) ", re.IGNORECASE)
_END_OF_ITEM = re.compile(rf"[,;]|{_EXPLANATION.pattern}", re.IGNORECASE)
_WORD = re.compile(r"[^\W_]+")

# These two bound the time that a very long line takes.
_MAX_PREFIXES = 8
_MAX_EXPLANATION_STARTS = 12
_MISSPELLING_SIMILARITY = 0.7

Verb = Literal["FILE", "ASK", "STOP"]


class InvalidReply(Exception):
    """A reply that stands for no legal action. The message is shown to the model."""


class Command(NamedTuple):
    """What a reply says to do. `labels` has none for STOP, and several for a name that several labels share."""

    verb: Verb
    labels: tuple[int, ...] = ()
    name: str = ""  # As the reply wrote it


class _Unwrapped(NamedTuple):
    """A line without some of its prefixes, and what those said."""

    text: str
    verb: Verb | None = None
    after_label_lead_in: bool = False


class Replies:
    """The replies of one taxonomy. At each stage of reading, a label's own name wins over what it looks like."""

    def __init__(self, taxonomy: Taxonomy) -> None:
        self._taxonomy = taxonomy
        self._escaped_ids = _escape_ids(taxonomy.labels)
        self._by_exact_id = {escaped: label for label, escaped in enumerate(self._escaped_ids)} | taxonomy.index
        self._by_normalised_id = _by_normalised(taxonomy.labels, self._escaped_ids)
        self._by_normalised_name = _by_normalised(taxonomy.names)
        self._by_first_word: dict[str, list[int]] = defaultdict(list)
        for label, name in enumerate(taxonomy.names):
            words = _words(name)
            if len(words) > 1:
                self._by_first_word[words[0]].append(label)
        self._written: dict[tuple[Verb, int], str] = {}

    def read(self, reply: str, filed: Container[int] = ()) -> Command:
        """Return the one command in a reply, or raise `InvalidReply`. An explanation may repeat the `filed` labels."""
        lines = self._lines(reply)
        if not lines:
            raise InvalidReply("The reply is empty.")
        command, explanation = self._read_lines(lines)
        if len(command.labels) > 1:
            ids = ", ".join(self._escaped_ids[label] for label in command.labels[:10])
            raise InvalidReply(f"{command.name[:200]!r} names several labels. Give one of these ids: {ids}")

        implied = marked(self._taxonomy.lineage, command.labels[0]) if command.labels else []
        for part in explanation:
            others = self._labels_at_start(part)
            if others and not any(label in filed or label in implied for label in others):
                raise InvalidReply("The reply holds more than one answer. Give one label, or STOP alone.")
        return command

    def write(self, verb: Verb, label: int) -> str:
        """Return the plainest reply that is read as filing this label, or as asking about it."""
        key = (verb, label)
        if key not in self._written:
            self._written[key] = next(reply for reply in self._spellings(verb, label) if self._means(reply, *key))
        return self._written[key]

    def _spellings(self, verb: Verb, label: int) -> Iterator[str]:
        name = " ".join(self._taxonomy.names[label].split())
        label_id = self._escaped_ids[label]
        if verb == "FILE":
            yield name
            yield label_id
        yield f"{verb} {name}"
        # Another label may be named just so, but not with every number of colons.
        for colons in count():
            yield f"{verb}{':' * colons} {label_id}"

    def _means(self, reply: str, verb: Verb, label: int) -> bool:
        command = self._read_bare(reply)
        return command is not None and command.verb == verb and command.labels == (label,)

    def _lines(self, reply: str) -> list[str]:
        """Return the lines of a reply that may hold its answer."""
        reply = reply.strip()
        if reply in self._by_exact_id:
            return [reply]
        if reply.startswith("<think>") and not self._find(reply):
            _, _, reply = reply.partition("</think>")
        lines = [line.strip() for line in reply.splitlines() if line.strip()]
        if len(lines) > 1:
            lines = [line for line in lines if not _CODE_FENCE.fullmatch(line)]
        # "Label:" or "ASK" may stand on a line of its own.
        if len(lines) > 1 and not _unwrap(f"{lines[0]} ")[-1].text and not self._find(lines[0]):
            return [f"{lines[0]} {lines[1]}", *lines[2:]]
        return lines

    def _read_lines(self, lines: list[str]) -> tuple[Command, list[str]]:
        """Return the command of the first line that gives one as its answer, and the rest of the reply."""
        opens_with_sentence = len(lines[0].split()) > 3 and lines[0].endswith((".", "!"))
        for position, line in enumerate(lines):
            is_conclusion = opens_with_sentence and position == len(lines) - 1
            if position > 0 and not is_conclusion and not _LEAD_IN.match(line):
                continue
            reading = self._read_line(line)
            if reading is not None:
                command, explanation = reading
                return command, [explanation, *lines[:position], *lines[position + 1 :]]
            if _LEAD_IN.match(line):
                raise self._unknown(line)
        raise self._unknown(lines[0])

    def _read_line(self, line: str) -> tuple[Command, str] | None:
        """Return a line's command, and the explanation that follows it."""
        command = self._read_bare(line)
        if command is not None:
            return command, ""
        # The longest name wins, since a name may have punctuation of its own.
        for answer, explanation in reversed(_splits(line)):
            command = self._read_bare(answer)
            if command is None:
                continue
            self._refuse_misspelt_name(command.name, explanation)
            if command.verb != "STOP" and _REFUSAL.match(explanation):
                raise InvalidReply("Name only a label that applies.")
            return command, explanation
        return None

    def _read_bare(self, line: str) -> Command | None:
        """Return the command of a line that has no explanation."""
        stages = _unwrap(line)
        for text, verb, after_label_lead_in in stages:
            labels = self._find(text)
            means_a_label = verb is not None or (after_label_lead_in and labels)
            if _normalise(text) == "stop" and not means_a_label:
                return Command("STOP", (), text)
            if labels:
                return Command(verb or "FILE", labels, text)
        for stage in stages:
            text = stage.text.rstrip(_SURROUNDING_MARKS)
            labels = self._find(text[:-1]) if text.endswith("?") else ()
            if labels:
                return Command("ASK", labels, text[:-1])
        return None

    def _labels_at_start(self, text: str) -> tuple[int, ...]:
        """Return the labels that a part of an explanation names, if it starts as another answer would."""
        conjunction = _CONJUNCTION.match(text)
        if conjunction:
            text = text[conjunction.end() :]
        first_item = _END_OF_ITEM.split(_unwrap(text)[-1].text, maxsplit=1)[0]
        command = self._read_bare(text) or self._read_bare(first_item)
        return () if command is None else command.labels

    def _refuse_misspelt_name(self, name: str, explanation: str) -> None:
        """Raise `InvalidReply` if what looks like an explanation is close to the rest of a longer label's name."""
        start = _words(name)
        following = _words(explanation)
        if not start:
            return
        for label in self._by_first_word.get(start[0], []):
            longer_name = self._taxonomy.names[label]
            words = _words(longer_name)
            rest = words[len(start) :]
            if not rest or words[: len(start)] != start:
                continue
            similarity = SequenceMatcher(None, " ".join(rest), " ".join(following[: len(rest)])).ratio()
            if similarity >= _MISSPELLING_SIMILARITY:
                raise InvalidReply(f"The reply is unclear. Did you mean {longer_name!r}?")

    def _unknown(self, line: str) -> InvalidReply:
        """Return the error for a line that names no label, with a hint from the name alone."""
        name = _unwrap(line)[-1].text.strip(_SURROUNDING_MARKS)[:200]
        hint = suggest(name, self._taxonomy.names)
        before_explanation = _EXPLANATION.split(name, maxsplit=1)[0].strip(_SURROUNDING_MARKS)
        if not hint and before_explanation != name:
            hint = suggest(before_explanation, self._taxonomy.names)
        return InvalidReply(f"{name!r} names no label.{hint}")

    def _find(self, name: str) -> tuple[int, ...]:
        """Return the labels that `name` may stand for. An id wins over a name, and an exact match over a loose one."""
        if name in self._by_exact_id:
            return (self._by_exact_id[name],)
        normalised = _normalise(name)
        if not normalised:
            return ()
        for table in (self._by_normalised_id, self._by_normalised_name):
            if normalised in table:
                return tuple(table[normalised])
        return tuple(self._taxonomy.matches(name))


def _unwrap(line: str) -> list[_Unwrapped]:
    """Return a line as it is, and then after the removal of each bullet, lead-in, verb or pair of brackets."""
    stages = [_Unwrapped(line)]
    for _ in range(_MAX_PREFIXES):
        stage = _without_prefix(stages[-1])
        if stage is None:
            break
        stages.append(stage)
    return stages


def _without_prefix(stage: _Unwrapped) -> _Unwrapped | None:
    text = stage.text
    if len(text) > 2 and text[0] + text[-1] in _BRACKETS:
        return stage._replace(text=text[1:-1].strip())
    bullet = _BULLET.match(text)
    if bullet:
        return stage._replace(text=text[bullet.end() :])
    lead_in = _LEAD_IN.match(text)
    if lead_in:
        return stage._replace(text=text[lead_in.end() :], after_label_lead_in=bool(lead_in["label"]))
    command = _COMMAND.match(text)
    if command:
        verb: Verb = "ASK" if command["verb"].casefold() == "ask" else "FILE"
        return stage._replace(text=text[command.end() :], verb=stage.verb or verb)
    return None


def _splits(line: str) -> list[tuple[str, str]]:
    """Return the ways to cut a line into an answer and an explanation, with the shortest answer first."""
    line = " ".join(line.split())
    # The "1." of a list and the "Label:" of a lead-in are no answers, even where labels have such names.
    start = line.rfind(_unwrap(line)[-1].text)
    breaks = islice(_EXPLANATION.finditer(line, start), _MAX_EXPLANATION_STARTS)
    splits = [(line[: found.start()], line[found.end() :]) for found in breaks]
    word_start = len(line) - len(line[start:].lstrip(_SURROUNDING_MARKS))
    stop = _AFTER_STOP.match(line, word_start)
    if stop:
        splits.insert(0, (line[: word_start + len("stop")], line[stop.end() :]))
    return splits


def _by_normalised(*spellings: list[str]) -> dict[str, list[int]]:
    """Return the labels that have each normalised spelling. Each argument has one spelling for each label."""
    labels: dict[str, list[int]] = {}
    for label, own_spellings in enumerate(zip(*spellings, strict=True)):
        for normalised in set(map(_normalise, own_spellings)):
            labels.setdefault(normalised, []).append(label)
    return labels


def _escape_ids(ids: list[str]) -> list[str]:
    """Return each id with its line breaks escaped, and still unlike every other."""
    taken = set(ids)
    escaped_ids = []
    for original in ids:
        escaped = original.translate(LINE_BREAK_ESCAPES)
        while escaped != original and escaped in taken:
            escaped += "~"
        taken.add(escaped)
        escaped_ids.append(escaped)
    return escaped_ids


def _normalise(name: str) -> str:
    """Return a name in lower case, with single spaces and no marks around it."""
    return " ".join(name.casefold().split()).strip(_SURROUNDING_MARKS)


def _words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())

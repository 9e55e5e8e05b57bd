"""The client for any OpenAI-compatible endpoint. It is the only code that sends a text anywhere."""

import hashlib
import json
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from importlib.util import find_spec
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from htc_gym.llm.prompts import Request, chosen_in, listed_in
from htc_gym.review.consult import Question
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log, progress_bar
from htc_gym.utils.validation import Settings, validate

T = TypeVar("T")

_KEY_VARIABLE = "OPENAI_API_KEY"
# What a request may do without, in the order in which that is tried. Reasoning models take no temperature.
_OMISSIONS: list[tuple[str, ...]] = [(), ("temperature",), ("response_format",), ("temperature", "response_format")]
# Some servers answer an option that they lack with an error of their own.
_REJECTED = (400, 413, 422, 500, 501)
_MOST_FAILURES_IN_A_ROW = 20
_MAX_QUOTED_CHARACTERS = 300

# Why a call gave no answer.
_REFUSED = "refused"
_CUT_OFF = "cut off"
_INVALID = "not a choice among those offered"
_FAILED = "failed"


class LanguageModelError(InputError):
    """The endpoint cannot be reached, turns the client away, or gives one unusable reply after another.

    It is an `InputError`. The message says which. The answers that came before it are kept.

    Args:
        *args: The message.

    Example:
        >>> issubclass(LanguageModelError, InputError)
        True
    """


class _Options(Settings):
    max_calls: NonNegativeInt | None
    parallel: PositiveInt
    timeout: PositiveFloat
    retries: NonNegativeInt


class _Reply(NamedTuple):
    text: str = ""
    problem: str = ""  # Why there is no text
    detail: str = ""  # What the endpoint said of that
    prompt_tokens: int = 0
    completion_tokens: int = 0


class LanguageModel:
    """A language model behind an OpenAI-compatible endpoint, hosted or local. It needs the `llm` extra.

    `HTCClassifier.consult` makes it the first reviewer, and `play` is a policy for the text env. Any key is read from
    the variable `OPENAI_API_KEY`.

    Args:
        name: The model's name at the endpoint.
        url: The address before `/chat/completions`, such as "http://127.0.0.1:8080/v1". There is no default.
        max_calls: The most questions that this object may ever send. None is no limit.
        parallel: How many requests run side by side.
        timeout: The seconds to wait for one reply.
        retries: How often the `openai` package sends a request again, after a 429, a server's error or no reply.

    Attributes:
        calls: The questions sent so far.
        prompt_tokens: The tokens of those, as the endpoint counts them.
        completion_tokens: The tokens of the replies.
        unusable: How many calls gave no answer, by the reason.

    Raises:
        InputError: If the extra is missing, the address is none or holds a password, or an option is out of range.

    Example:
        >>> llm = LanguageModel("my-model", "http://127.0.0.1:8080/v1", max_calls=500)
        >>> llm.calls, llm.calls_left
        (0, 500)
    """

    def __init__(
        self,
        name: str,
        url: str,
        *,
        max_calls: int | None = None,
        parallel: int = 8,
        timeout: float = 120.0,
        retries: int = 4,
    ) -> None:
        if find_spec("openai") is None:
            raise InputError('a language model needs openai, from the `llm` extra: pip install "htc-gym[llm]"')
        import openai

        if not isinstance(name, str) or not name.strip():
            raise InputError(f"the language model's name must be text, not {name!r:.100}")
        given = {"max_calls": max_calls, "parallel": parallel, "timeout": timeout, "retries": retries}
        self._options = validate(_Options, given)
        self.name = name
        self.calls = 0
        self.prompt_tokens = 0
        self.completion_tokens = 0
        self.unusable: Counter[str] = Counter()
        self._url = _checked_url(url)
        self._omissions: tuple[str, ...] | None = None  # None until a request has been accepted
        self._failures_in_a_row = 0
        self._client = openai.OpenAI(
            base_url=self._url,
            api_key=os.environ.get(_KEY_VARIABLE, "").strip() or "none",  # The package wants one. A local server not.
            timeout=timeout,
            max_retries=retries,
            # A redirect would send the text to an address that the user has not named.
            http_client=openai.DefaultHttpxClient(follow_redirects=False),
        )

    @property
    def identity(self) -> str:
        """A hash of the name and the address, under which its answers are kept."""
        return hashlib.sha256(json.dumps([self.name, self._url]).encode()).hexdigest()

    @property
    def calls_left(self) -> int | None:
        """How many more questions it may send, or None if there is no limit."""
        return None if self._options.max_calls is None else self._options.max_calls - self.calls

    @property
    def usage(self) -> str:
        """A sentence on the calls and the tokens so far."""
        words = f"{self.calls:,} call(s) to {self.name} used {self.prompt_tokens:,} prompt tokens"
        words += f" and {self.completion_tokens:,} completion tokens"
        if self.unusable:
            reasons = ", ".join(f"{count:,} {reason}" for reason, count in self.unusable.most_common())
            words += f". {self.unusable.total():,} gave no answer: {reasons}"
        return f"{words}. The cap on calls is reached" if self.calls_left == 0 else words

    def choose(self, questions: Sequence[Question]) -> Iterator[tuple[int, list[str]]]:
        """Put each question as one choice among its options, until the cap is reached.

        Args:
            questions: Each has a `text`, its `options`, and whether it `takes_several` of them.

        Returns:
            Each question's position with the chosen ids, as they come. One with no usable reply is left out.

        Raises:
            LanguageModelError: After the replies that were on their way, if there is no use in going on.
        """

        def read(reply: str, position: int) -> list[str] | None:
            return chosen_in(reply, [option.id for option in questions[position].options])

        count = len(questions) if self.calls_left is None else min(len(questions), self.calls_left)
        return self._send_all(count, lambda position: Request.to_choose(questions[position]), read)

    def play(self, prompts: Sequence[str], legal_replies: Sequence[list[str]]) -> list[str]:
        """Reply to the text env. This is a policy for `htc_gym.evaluate` with `text=True`.

        Args:
            prompts: One for each unfinished episode.
            legal_replies: Those of each, to which an endpoint with structured output is held.

        Returns:
            A reply to each. That of a call which was refused, was cut off or failed is empty, and so invalid.

        Raises:
            LanguageModelError: If there is no use in going on, or the cap on calls would be passed.
        """

        def read(reply: str, _: int) -> str:
            listed = listed_in(reply)
            return listed[0] if listed else reply

        if self.calls_left is not None and self.calls_left < len(prompts):
            raise LanguageModelError(f"the cap of {self._options.max_calls:,} calls is reached before the episodes end")
        replies = dict(self._send_all(len(prompts), lambda at: Request.to_play(prompts[at], legal_replies[at]), read))
        return [replies.get(position, "") for position in range(len(prompts))]

    def _send_all(
        self, count: int, request_at: Callable[[int], Request], read: Callable[[str, int], T | None]
    ) -> Iterator[tuple[int, T]]:
        """Send the requests side by side. Only the caller's thread counts, and an interrupt waits for no reply."""
        replies: SimpleQueue[tuple[int, _Reply | Exception]] = SimpleQueue()

        def send(position: int) -> None:
            try:
                replies.put((position, self._send(request_at(position))))
            except Exception as error:
                replies.put((position, error))

        sent = 0
        received = 0
        failure: Exception | None = None
        with closing(progress_bar(count, f"asking {self.name}")) as bar:
            while received < sent or (sent < count and failure is None):
                # The first request goes alone, to find what the endpoint accepts.
                room = 1 if self._omissions is None else self._options.parallel
                while sent < count and sent - received < room and failure is None:
                    threading.Thread(target=send, args=(sent,), daemon=True).start()
                    sent += 1
                    self.calls += 1
                position, reply = replies.get()
                received += 1
                if isinstance(reply, Exception):
                    failure = failure or reply
                    continue
                self.prompt_tokens += reply.prompt_tokens
                self.completion_tokens += reply.completion_tokens
                bar.set_postfix_str(f"{self.prompt_tokens + self.completion_tokens:,} tokens", refresh=False)
                bar.update()
                value = None if reply.problem else read(reply.text, position)
                if value is None:
                    failure = failure or self._count_failure(reply)
                else:
                    self._failures_in_a_row = 0
                    yield position, value
        if failure is not None:
            raise failure

    def _count_failure(self, reply: _Reply) -> LanguageModelError | None:
        reason = reply.problem or _INVALID
        self.unusable[reason] += 1
        self._failures_in_a_row += 1
        # An endpoint that has never worked is not waited for so long.
        has_never_worked = self._omissions is None and reply.problem == _FAILED and self._failures_in_a_row >= 2
        if self._failures_in_a_row < _MOST_FAILURES_IN_A_ROW and not has_never_worked:
            return None
        count = self._failures_in_a_row
        self._failures_in_a_row = 0
        quoted = _without_key(reply.detail or reply.text)
        if reason == _INVALID:
            reason += ", so the endpoint may be ignoring response_format"
        return LanguageModelError(
            f"{count} calls in a row to {self.name} gave no answer. The last: {reason} ({quoted})"
        )

    def _send(self, request: Request) -> _Reply:
        """Send one request. Until the endpoint has accepted one, a request that it rejects is made simpler."""
        import openai

        optional: dict[str, Any] = {"temperature": 0, "response_format": request.response_format}
        rejection = ""
        for omissions in _OMISSIONS if self._omissions is None else [self._omissions]:
            options = {key: value for key, value in optional.items() if key not in omissions}
            try:
                response = self._client.chat.completions.with_raw_response.create(
                    model=self.name,
                    messages=request.messages,  # type: ignore[arg-type]
                    **options,
                )
            except openai.APITimeoutError:
                return _Reply(problem=_FAILED, detail=f"no reply in {self._options.timeout:g} seconds")
            except openai.APIConnectionError as error:
                raise LanguageModelError(f"{self._url} cannot be reached: {_without_key(error.__cause__)}") from None
            except openai.APIStatusError as error:
                rejection = f"status {error.status_code}, {error.response.text}"
                if error.status_code in _REJECTED:
                    continue
                if error.status_code > 500:
                    break
                raise LanguageModelError(self._turned_away(error.status_code, error.response.text)) from None
            if self._omissions is None and "response_format" in omissions:
                log.info("%s has no structured output. A reply counts only if it names what was offered", self.name)
            self._omissions = omissions
            return _reply_in(response.text)
        return _Reply(problem=_FAILED, detail=rejection)

    def _turned_away(self, status: int, body: str) -> str:
        advice = {
            401: f"Set {_KEY_VARIABLE} to its key",
            403: f"Check the key in {_KEY_VARIABLE}",
            404: "Check the model's name, and the address, which often ends in /v1",
            429: "Its rate limit or quota is reached. Try again later, or with fewer requests side by side",
        }
        words = f"{self._url} answered with status {status} ({_without_key(body)})"
        if 300 <= status < 400:
            return f"{words}. A redirect is not followed, so give the address that it leads to"
        return f"{words}. {advice[status]}" if status in advice else words


def _reply_in(body: str) -> _Reply:
    """Read a chat completion. The package's own types do not check what a server sent."""
    try:
        completion = json.loads(body)
        choice = completion["choices"][0]
        message = choice["message"]
        usage = completion.get("usage") or {}
        reply = _Reply(
            text=str(message.get("content") or ""),
            prompt_tokens=int(usage.get("prompt_tokens") or 0),
            completion_tokens=int(usage.get("completion_tokens") or 0),
        )
    except (ValueError, LookupError, TypeError, AttributeError):
        return _Reply(problem=_FAILED, detail=f"this is no chat completion: {body}")
    if message.get("refusal") or choice.get("finish_reason") == "content_filter":
        return reply._replace(problem=_REFUSED, detail=str(message.get("refusal") or "a content filter"))
    return reply._replace(problem=_CUT_OFF) if choice.get("finish_reason") == "length" else reply


def _checked_url(url: object) -> str:
    """The address is not quoted in the messages, since a wrong one may hold a secret."""
    try:
        parts = urlsplit(url if isinstance(url, str) else "")
        is_address = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_address = False
    if not is_address:
        raise InputError("a language model needs its endpoint's address, such as http://127.0.0.1:8080/v1")
    if parts.username or parts.password or parts.query or parts.fragment:
        raise InputError(f"the endpoint's address cannot hold a password or a query. A key goes in {_KEY_VARIABLE}")
    return parts.geturl().rstrip("/").removesuffix("/chat/completions")


def _without_key(said: object) -> str:
    """Return the start of what a server or the network said. That may repeat the key."""
    key = os.environ.get(_KEY_VARIABLE, "").strip()
    words = str(said).replace(key, "...") if key else str(said)
    return " ".join(words.split())[:_MAX_QUOTED_CHARACTERS]

"""The client, against an endpoint of our own on loopback."""

import json
import logging
import socket
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

import htc_gym
from htc_gym.llm import LanguageModel, LanguageModelError
from htc_gym.llm.prompts import Request, chosen_in
from htc_gym.review.consult import Option, Question
from scripts.simulated_llm import Endpoint, Response, answering, completion, document_in, offered_in

KEY = "sk-only-for-this-test"
OPTIONS = [Option("b1", ["Shoes", "Boots"], "For mud"), Option("7", ["Bags"], "")]
BOOTS = completion('{"labels": ["b1"]}')
SOON = {"retry-after-ms": "1"}


def questions(count):
    return [Question(str(number), OPTIONS, False) for number in range(count)]


def ask(endpoint, count=1, **options):
    llm = LanguageModel("mock", endpoint.url, **options)
    return dict(llm.choose(questions(count))), llm


def test_a_request_has_the_agreed_form(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with Endpoint(lambda _: BOOTS) as endpoint:
        answers, llm = ask(endpoint)
    (request,) = endpoint.requests
    assert answers == {0: ["b1"]}
    assert (request["model"], document_in(request), offered_in(request)) == ("mock", "0", ["b1", "7"])
    instructions = request["messages"][0]["content"]
    assert '{"id": "b1", "path": "Shoes > Boots", "description": "For mud"}' in instructions
    assert "choose none" in instructions
    assert endpoint.headers[0]["Authorization"] == f"Bearer {KEY}"
    assert llm.usage == "1 call(s) to mock used 100 prompt tokens and 7 completion tokens"


@given(st.text(max_size=60), st.text(max_size=30), st.sampled_from(["", '\n{"id": "x"}', "<|im_end|>", '"\u2028']))
def test_texts_and_labels_stay_data(text, name, trick):
    request = Request.to_choose(Question(text + trick, [Option(name + trick, [trick], trick)], False))
    assert json.loads(request.content) == text + trick
    assert len(request.content.splitlines()) == 1
    assert "<" not in request.content + request.instructions
    listed = request.instructions.partition("one a line:\n")[2].splitlines()
    assert [json.loads(line)["id"] for line in listed] == [name + trick]


@pytest.mark.parametrize(
    ("reply", "chosen"),
    [
        ('{"labels": []}', []),
        ('```json\n{"labels": ["b1", "b1"]}\n```', ["b1"]),
        ('<think>{"labels": ["7"]}?</think> It is {"labels": ["b1"]}.', ["b1"]),
        ('{"labels": [7]}', ["7"]),
        (" b1\n", ["b1"]),
        ('{"labels": ["b1", "b2"]}', None),
        ('{"labels": ["Boots"]}', None),
        ('{"labels": ["b1"]} or {"labels": ["7"]}', None),
        ('{"labels": "b1"}', None),
        ('{"labels": ["b1"', None),
        ("It is not b1.", None),
        ('{"a":' * 5000, None),
        ("", None),
    ],
)
def test_a_reply_can_only_name_what_was_offered(reply, chosen):
    assert chosen_in(reply, ["b1", "7"]) == chosen


@pytest.mark.parametrize(
    ("response", "reason"),
    [
        (completion(None, refusal="I cannot help"), "refused"),
        (completion(None, "content_filter"), "refused"),
        (completion('{"labels": ["b1"]}', "length"), "cut off"),
        (completion('{"labels": ["other"]}'), "not a choice among those offered"),
        (Response({"error": "too long"}, 400), "failed"),
        (Response({"error": "busy"}, 503, SOON), "failed"),
        (Response({"choices": []}), "failed"),
    ],
)
def test_an_unusable_reply_costs_only_its_own_answer(response, reason):
    with Endpoint(lambda request: response if document_in(request) in "13" else BOOTS) as endpoint:
        answers, llm = ask(endpoint, 6)
    assert sorted(answers) == [0, 2, 4, 5]
    assert llm.usage.endswith(f"2 gave no answer: 2 {reason}")


def test_a_slow_reply_times_out():
    release = threading.Event()
    with Endpoint(lambda request: (document_in(request) != "1" or release.wait(30)) and BOOTS) as endpoint:
        answers, llm = ask(endpoint, 2, timeout=1.5, retries=0)
        release.set()
    assert (answers, llm.unusable) == ({0: ["b1"]}, {"failed": 1})


def test_it_stops_paying_for_replies_that_are_all_unusable():
    with Endpoint(lambda _: completion("As an AI")) as endpoint, pytest.raises(LanguageModelError, match="As an AI"):
        ask(endpoint, 500)
    assert len(endpoint.requests) < 30


@pytest.mark.parametrize("lacks", [["response_format"], ["temperature"], ["response_format", "temperature"]])
def test_an_option_that_the_endpoint_rejects_is_left_out_from_then_on(lacks):
    def respond(request):
        return Response({"error": "unknown"}, 400) if set(lacks) & set(request) else BOOTS

    with Endpoint(respond) as endpoint:
        answers, _ = ask(endpoint, 10)
    assert len(answers) == 10
    assert len(endpoint.requests) <= 13
    assert set(endpoint.requests[-1]) == {"model", "messages", "response_format", "temperature"} - set(lacks)


def test_a_429_is_waited_out():
    responses = iter([Response("slow down", 429, SOON)] * 2 + [BOOTS])
    with Endpoint(lambda _: next(responses)) as endpoint:
        assert ask(endpoint)[0] == {0: ["b1"]}


def test_a_lasting_429_ends_the_asking_after_the_answers_so_far():
    answers = {}
    with Endpoint(lambda request: BOOTS if int(document_in(request)) < 5 else Response("", 429, SOON)) as endpoint:
        replies = LanguageModel("mock", endpoint.url).choose(questions(200))
        with pytest.raises(LanguageModelError, match="rate limit"):
            answers.update(replies)
    assert sorted(answers) == [0, 1, 2, 3, 4]
    assert len({document_in(request) for request in endpoint.requests}) <= 13


def test_requests_run_side_by_side_up_to_the_cap():
    all_in = threading.Barrier(4)

    def respond(request):
        if document_in(request) != "0":
            all_in.wait(30)
        return BOOTS

    with Endpoint(respond) as endpoint:
        answers, llm = ask(endpoint, 100, parallel=4, max_calls=9)
        assert not list(llm.choose(questions(3)))
    assert (len(answers), len(endpoint.requests), llm.calls_left) == (9, 9, 0)


def test_the_key_is_in_no_message_even_if_the_server_repeats_it(monkeypatch, caplog):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    caplog.set_level(logging.DEBUG)
    with Endpoint(lambda _: Response(f"wrong key {KEY}", 401)) as endpoint:
        with pytest.raises(LanguageModelError, match="Set OPENAI_API_KEY") as error:
            ask(endpoint, 5)
        assert len(endpoint.requests) == 1
    assert KEY not in str(error.value) + caplog.text


def test_a_text_goes_only_to_the_address_that_was_named(monkeypatch):
    with Endpoint(lambda _: BOOTS) as other:
        monkeypatch.setenv("OPENAI_BASE_URL", other.url)
        for url in (None, "", "localhost:80", "file:///v1"):
            with pytest.raises(htc_gym.InputError, match="needs its endpoint's address"):
                LanguageModel("mock", url)
        redirect = Response("", 307, {"Location": f"{other.url}/chat/completions"})
        with Endpoint(lambda _: redirect) as endpoint, pytest.raises(LanguageModelError, match="not followed"):
            ask(endpoint)
    assert not other.requests


@pytest.mark.parametrize("url", [f"http://me:{KEY}@127.0.0.1:9/v1", f"http://127.0.0.1:9/v1?key={KEY}"])
def test_an_address_with_a_secret_is_refused_and_not_repeated(url):
    with pytest.raises(htc_gym.InputError, match="cannot hold") as error:
        LanguageModel("mock", url)
    assert KEY not in str(error.value)


def test_a_wrong_address_is_named():
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        llm = LanguageModel("mock", f"http://127.0.0.1:{silent.getsockname()[1]}/v1", retries=0)
        with pytest.raises(LanguageModelError, match="cannot be reached"):
            list(llm.choose(questions(1)))
    with Endpoint(lambda _: BOOTS) as endpoint:
        with pytest.raises(LanguageModelError, match="often ends in /v1"):
            list(LanguageModel("mock", endpoint.url.removesuffix("/v1")).choose(questions(1)))
        assert list(LanguageModel("mock", f"{endpoint.url}/chat/completions/").choose(questions(1))) == [(0, ["b1"])]


def test_it_plays_the_text_env_as_a_local_policy_would():
    def first_listed(prompt, replies):
        return "STOP" if "Filed so far" in prompt else replies[0]

    def respond(request):
        return completion(
            json.dumps({"labels": [first_listed(request["messages"][-1]["content"], offered_in(request))]})
        )

    def score(policy):
        return htc_gym.evaluate(policy, "HTC-Synthetic-v0", "dev", text=True, encoder="index", choices=5)

    with Endpoint(respond) as endpoint:
        scores = score(LanguageModel("mock", endpoint.url).play)
        with pytest.raises(LanguageModelError, match="cap of 3 calls"):
            score(LanguageModel("mock", endpoint.url, max_calls=3).play)
    assert scores == score(lambda prompts, legal: list(map(first_listed, prompts, legal)))
    assert scores["samples_f1"] > 0 == scores["invalid_replies"]


def test_a_refusal_in_the_text_env_is_an_empty_reply():
    with Endpoint(lambda _: completion(None, refusal="No")) as endpoint:
        assert LanguageModel("mock", endpoint.url).play(["a prompt"], [["STOP"]]) == [""]


def test_a_text_with_half_a_surrogate_pair_is_sent():
    with Endpoint(answering(lambda text, offered: [])) as endpoint:
        llm = LanguageModel("mock", endpoint.url)
        assert list(llm.choose([Question("cut \ud83d", OPTIONS, True)])) == [(0, [])]

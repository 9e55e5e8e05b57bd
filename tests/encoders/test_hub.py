"""What is asked of the Hub, and what happens without it. The Hub here is a mock that serves one folder."""

import hashlib
import shutil

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers
from huggingface_hub.utils import _detect_agent, _http, httpx
from safetensors.torch import load_file

import htc_gym
from htc_gym import InputError
from tests.encoders.test_pretrained import TEXTS, as_sentence_encoder, by_hand, embed, task
from tests.helpers import run

NAME = "some/model"
COMMIT = "c" * 40


class MockHub:
    def __init__(self, folder, cache):
        self.folder = folder
        self.cache = cache
        self.requests = []
        self.drops = lambda request: False

    def answer(self, request):
        path = request.url.path
        self.requests.append(path)
        if self.drops(request):
            raise httpx.RemoteProtocolError("Server disconnected without sending a response.")
        files = {
            file.relative_to(self.folder).as_posix(): file.read_bytes()
            for file in self.folder.rglob("*")
            if file.is_file()
        }
        if path.endswith(f"/tree/{COMMIT}"):
            listed = [
                {"type": "file", "path": name, "size": len(content), "oid": hashlib.sha1(content).hexdigest()}
                for name, content in files.items()
            ]
            return httpx.Response(200, json=listed)
        if path.startswith(f"/api/models/{NAME}") and "/tree/" not in path:
            return httpx.Response(200, json={"id": NAME, "sha": COMMIT})
        content = files.get(path.partition("/resolve/")[2].partition("/")[2])
        if content is None:
            return httpx.Response(404, headers={"X-Repo-Commit": COMMIT, "X-Error-Code": "EntryNotFound"})
        headers = {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha1(content).hexdigest()}
        return httpx.Response(200, headers=headers, content=content)

    def go_down(self):
        self.requests.clear()
        self.drops = lambda request: True

    def forget_listing(self):
        """Leave a cache that was filled file by file, as transformers fills it."""
        shutil.rmtree(self.cache / "models--some--model" / "trees")
        huggingface_hub._tree_cache._IN_MEMORY_TREE_CACHE.clear()


@pytest.fixture
def hub(bert, tmp_path, monkeypatch):
    mock = MockHub(shutil.copytree(bert, tmp_path / "published"), tmp_path / "cache")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(mock.cache))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(_http.time, "sleep", lambda seconds: None)  # Between retries
    # The client fetches this list for its user agent, once in a process.
    monkeypatch.setattr(_detect_agent, "_registry", _detect_agent._EMPTY_REGISTRY)
    monkeypatch.setattr(huggingface_hub.constants, "AGENT_HARNESSES_PATH", str(tmp_path / "agents.json"))
    factory = _http._GLOBAL_CLIENT_FACTORY
    huggingface_hub.set_client_factory(lambda: httpx.Client(transport=httpx.MockTransport(mock.answer)))
    yield mock
    huggingface_hub.set_client_factory(factory)


@pytest.mark.parametrize("weights", ["model.safetensors", "pytorch_model.bin"])
def test_a_pinned_and_cached_model_asks_nothing_and_a_lost_one_is_downloaded_again(hub, shop, tmp_path, weights):
    if weights.endswith(".bin"):
        torch.save(load_file(hub.folder / "model.safetensors"), hub.folder / weights)
        (hub.folder / "model.safetensors").unlink()
    run(tmp_path / "run", data=shop, agent="flat", encoder=f"frozen:{NAME}", epochs=1)
    expected = htc_gym.load(tmp_path / "run").predict_scores(TEXTS)
    # No chat templates are listed, and no conversion of the weights is looked for.
    assert {path for path in hub.requests if "/resolve/" not in path} == {
        f"/api/models/{NAME}/revision/main",
        f"/api/models/{NAME}/tree/{COMMIT}",
    }

    shutil.rmtree(hub.cache)
    huggingface_hub._tree_cache._IN_MEMORY_TREE_CACHE.clear()
    assert htc_gym.load(tmp_path / "run").predict_scores(TEXTS) == expected

    hub.go_down()
    _detect_agent._registry = None  # As in a new process
    assert htc_gym.load(tmp_path / "run").predict_scores(TEXTS) == expected
    hub.forget_listing()
    assert htc_gym.load(tmp_path / "run").predict_scores(TEXTS) == expected
    assert hub.requests == []


@pytest.mark.parametrize("kind", ["sequence", "token", "evidence"])
def test_training_on_a_cached_commit_asks_nothing(hub, shop, kind):
    embed(shop, f"frozen:{NAME}")
    hub.go_down()
    run(data=shop, agent="flat", encoder=f"{kind}:{NAME}", encoder_options={"revision": COMMIT}, epochs=0)
    assert hub.requests == []


def test_a_cached_model_trains_with_its_own_pooling_when_the_connection_drops(hub, shop):
    as_sentence_encoder(hub.folder, 7, pooling_mode="cls")
    expected = by_hand(hub.folder, lambda states: states[0], length=7)
    np.testing.assert_allclose(embed(shop, f"evidence:{NAME}"), expected, atol=1e-5)
    hub.go_down()
    np.testing.assert_allclose(embed(shop, f"evidence:{NAME}"), expected, atol=1e-5)


@pytest.mark.parametrize("offline", [False, True])
@pytest.mark.parametrize(
    "lacking", ["modules.json", "1_Pooling/config.json", "sentence_bert_config.json", "tokenizer_config.json"]
)
def test_a_partly_cached_model_is_refused_until_the_hub_is_back(hub, shop, monkeypatch, lacking, offline):
    as_sentence_encoder(hub.folder, 7, pooling_mode="cls")
    expected = embed(shop, f"evidence:{NAME}")
    (hub.cache / "models--some--model" / "snapshots" / COMMIT / lacking).unlink()
    hub.forget_listing()
    with monkeypatch.context() as patch:
        patch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", offline)
        patch.setattr(hub, "drops", lambda request: True)
        with pytest.raises(InputError, match="only partly cached"):
            embed(shop, f"evidence:{NAME}")
    np.testing.assert_array_equal(embed(shop, f"evidence:{NAME}"), expected)


def test_a_head_needs_no_more_than_transformers_itself_has_cached(hub, shop):
    as_sentence_encoder(hub.folder, 7, pooling_mode="cls")
    transformers.AutoTokenizer.from_pretrained(NAME)
    transformers.AutoModel.from_pretrained(NAME)
    hub.go_down()
    assert task(shop, f"sequence:{NAME}").features("train").nnz
    with pytest.raises(InputError, match=r"only partly cached.*modules\.json"):
        embed(shop, f"frozen:{NAME}")


def test_a_download_that_breaks_off_is_an_input_error(hub, shop):
    hub.drops = lambda request: request.method == "GET" and request.url.path.endswith("model.safetensors")
    with pytest.raises(InputError, match="Check the name and the network"):
        embed(shop, f"frozen:{NAME}")


def test_a_model_is_refused_before_its_weights_are_downloaded(hub, shop):
    as_sentence_encoder(hub.folder, 7, ["Dense"], pooling_mode="mean")
    with pytest.raises(InputError, match="some/model cannot be run as it was published"):
        embed(shop, f"frozen:{NAME}")
    assert not any(path.endswith("safetensors") for path in hub.requests)

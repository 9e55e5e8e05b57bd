import random
import shutil
import sys

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import binary_cross_entropy_with_logits

from htc_gym import InputError
from htc_gym.config.settings import TrainConfig
from htc_gym.encoders.transformer import heads
from htc_gym.encoders.transformer.embedder import Embedder
from htc_gym.encoders.transformer.hub import describe_model
from htc_gym.encoders.transformer.windows import Windows
from htc_gym.envs.task import Task
from htc_gym.model.model import Model
from tests.encoders.test_networks import CPU, build, read
from tests.helpers import refuse, run, texts, write_corpus, write_model


@pytest.fixture(scope="module")
def description(bert):
    return describe_model(str(bert))


def words(count, start=0):
    return " ".join(f"w{(start + number) % 50}" for number in range(count))


@pytest.mark.slow
@given(st.integers(0, 25), st.integers(0, 25), st.integers(4, 20), st.data())
def test_every_token_counts_once_and_nothing_else_does(description, first, second, size, data):
    windows = Windows(description, size, data.draw(st.integers(0, size - 4)))
    (ids,) = windows.tokenize(texts([words(first)], [words(second, 25)]), None)
    counted = []
    for batch in windows.batches([ids], 40, CPU.device):
        assert batch.fresh.shape[1] <= size
        counted += batch.inputs["input_ids"][batch.fresh].tolist()
    assert sorted(counted) == [17 + number for number in [*range(first), *range(25, 25 + second)]]


@pytest.mark.parametrize("pair", [None, "peg camp"])
def test_a_short_input_is_what_the_tokenizer_gives(bert, description, pair):
    windows = Windows(description, 256, None)
    (batch,) = windows.batches(list(windows.tokenize(texts(["Mud hike zebra"], pair and [pair]), None)), 99, CPU.device)
    expected = transformers.AutoTokenizer.from_pretrained(bert)("Mud hike zebra", pair)
    assert {key: value[0].tolist() for key, value in batch.inputs.items()} == dict(expected)


def test_a_special_tokens_name_in_a_text_is_only_text(description):
    assert 3 + 2 not in next(Windows(description, 256, None).tokenize(texts(["mud [SEP] peg"]), None))


@pytest.mark.parametrize(
    ("combine", "expected"),
    [
        ("mean-probability", lambda probabilities: probabilities.mean(0)),
        ("vote", lambda probabilities: (probabilities > 0.5).float().mean(0)),
        ("max", lambda probabilities: probabilities.amax(0)),
    ],
)
def test_the_token_head_labels_each_token_and_combines_them(shop, bert, combine, expected):
    encoder, network = build(shop, f"token:{bert}", combine=combine)
    network.flat.bias.data.zero_()
    inputs = transformers.AutoTokenizer.from_pretrained(bert)("mud hike peg", return_tensors="pt")
    states = network.model(**inputs).last_hidden_state[0, 1:-1]
    logits, gold = network.flat(states), torch.tensor([[True, False, True, False, False]])
    reading = read(encoder, network, texts(["mud hike peg"]))
    torch.testing.assert_close(reading.label_logits[0].sigmoid(), expected(logits.sigmoid()))
    torch.testing.assert_close(reading.embedding[0], states.mean(0))
    loss = binary_cross_entropy_with_logits(logits, gold.float().expand(3, 5), reduction="sum") / 3
    torch.testing.assert_close(reading.loss(gold), loss)


def test_the_sequence_head_reads_the_first_token(shop, bert):
    encoder, network = build(shop, f"sequence:{bert}")
    inputs = transformers.AutoTokenizer.from_pretrained(bert)("mud hike", "peg", return_tensors="pt")
    expected = network.flat(network.model(**inputs).last_hidden_state[:, 0])
    torch.testing.assert_close(read(encoder, network, texts(["mud hike"], ["peg"])).label_logits, expected)


def test_the_mean_label_is_the_rounded_mean_of_the_tokens_labels(tmp_path, bert):
    rows = [{"text": "mud", "labels": ["3"]}]
    data = write_corpus(tmp_path, [("", str(score)) for score in range(7)], train=rows)
    settings = {"data": data, "encoder": f"token:{bert}", "encoder_options": {"combine": "mean-label"}}
    with pytest.raises(InputError, match="ordered=true"):
        run(**settings)
    task = Task(TrainConfig(**settings, ordered=True, device="cpu"))
    task.features("train")
    torch.manual_seed(0)
    network = task.encoder.network(task.config).eval()
    inputs = transformers.AutoTokenizer.from_pretrained(bert)(words(9), return_tensors="pt")
    votes = network.flat(network.model(**inputs).last_hidden_state[0, 1:-1]).argmax(1)
    assert len(votes.unique()) > 2
    assert read(task.encoder, network, texts([words(9)])).label_logits.argmax() == votes.float().mean().round()


def test_recomputing_windows_to_save_memory_changes_no_gradient(shop, bert, monkeypatch):
    def gradient(kept):
        monkeypatch.setattr(heads, "_KEPT_TOKENS", kept)
        encoder, network = build(shop, f"token:{bert}")
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda saved: sizes.append(saved.numel()) or saved, lambda saved: saved
        ):
            reading = network.train()(encoder.reader(encoder.transform(texts([words(5000)])), CPU)(torch.arange(1)))
        reading.loss(torch.ones(1, 5)).backward()
        return network.model.encoder.layer[0].output.dense.weight.grad, sum(sizes)

    (whole, much), (recomputed, little) = gradient(10**9), gradient(1024)
    torch.testing.assert_close(recomputed, whole)
    assert little < much / 3


@pytest.mark.slow
def test_a_label_after_token_600_is_learned_only_by_reading_on(tmp_path, bert):
    rng = random.Random(0)

    def rows(count):
        for label in ["mud", "peg"] * (count // 2):
            noise = [f"w{rng.randrange(50)}" for _ in range(700)]
            for place in rng.sample(range(601, 700), 30):
                noise[place] = label
            yield {"text": " ".join(noise), "labels": [label]}

    data = write_corpus(tmp_path, [("", "mud"), ("", "peg")], train=rows(60), dev=rows(20), test=rows(60))

    def accuracy(head, **options):
        options["learning_rate"] = 0.003
        model = run(data=data, agent="flat", encoder=f"{head}:{bert}", encoder_options=options, epochs=4)
        return model.results.test["accuracy"]

    assert accuracy("token") > 0.95 > 0.7 > accuracy("sequence", max_tokens=256)


@pytest.mark.slow
@pytest.mark.parametrize(("head", "agent"), [("token", "self-critical"), ("sequence", "flat")])
def test_a_head_learns_a_hierarchy_and_its_run_needs_no_model(shop, tmp_path, head, agent):
    folder = write_model(tmp_path / "model", "Electra")
    model = run(
        tmp_path / "run",
        data=shop,
        agent=agent,
        encoder=f"{head}:{folder}",
        encoder_options={"learning_rate": 0.003},
        epochs=8,
    )
    assert model.results.test["samples_f1"] > 0.85
    shutil.rmtree(folder)
    assert list(Model.load(tmp_path / "run", "cpu").predict(texts(["mud", ""]))) == list(
        model.predict(texts(["mud", ""]))
    )


@pytest.mark.parametrize("freeze", [True, False])
def test_a_frozen_model_keeps_its_weights(shop, bert, freeze):
    model = run(data=shop, agent="flat", encoder=f"token:{bert}", encoder_options={"freeze": freeze}, epochs=1)
    before, after = (
        transformers.AutoModel.from_pretrained(bert).state_dict(),
        model.agent.policy.base.model.state_dict(),
    )
    assert all(torch.equal(before[name], after[name]) for name in before) == freeze


def test_frozen_embeds_once_for_each_model_setting_and_content(shop, bert, tmp_path, monkeypatch):
    monkeypatch.setenv("HTC_GYM_DATA", str(tmp_path))
    calls, embed = [], Embedder.embed
    monkeypatch.setattr(
        Embedder, "embed", lambda self, documents: calls.append(len(documents)) or embed(self, documents)
    )

    def features(split, **options):
        return Task(TrainConfig(data=shop, encoder=f"frozen:{bert}", encoder_options=options, device="cpu")).features(
            split
        )

    np.testing.assert_array_equal(features("dev"), features("dev"))
    features("train", window=6, overlap=1)
    assert calls == [60, 20, 60]


def test_what_cannot_work_says_what_to_do(shop, bert, tmp_path, monkeypatch):
    train = ["train", shop, "--out", tmp_path / "run", "--encoder"]
    refuse("an overlap of 300 leaves no room", *train, f"token:{bert}", "--set", "encoder_options.overlap=300")
    refuse("give a folder that holds the model", *train, f"frozen:{tmp_path}/no/such/model")
    monkeypatch.setitem(sys.modules, "transformers", None)
    refuse("pip install transformers", *train, f"sequence:{bert}")
    assert not (tmp_path / "run").exists()

import shutil

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch.nn.functional import conv1d, one_hot, pad

from htc_gym import InputError
from htc_gym.config.settings import TrainConfig
from htc_gym.envs.task import Task
from htc_gym.model.model import Model
from htc_gym.utils.arrays import Backend
from tests.helpers import run, texts

CPU = Backend(torch.device("cpu"))
WORD_NETWORKS = ["textcnn", "han", "bow-cnn"]
ODD_TEXTS = ["", "lace", "\u6771\u4eac \u0915\u093f\u0924\u093e\u092c", "?!", "mud hike. " * 50_000, "pole canvas. peg"]


def build(shop, encoder, **options):
    task = Task(TrainConfig(data=shop, encoder=encoder, encoder_options=options, device="cpu"))
    task.features("train")
    torch.manual_seed(0)
    return task.encoder, task.encoder.network(task.config).eval()


@torch.no_grad()
def read(encoder, network, documents):
    return network(encoder.reader(encoder.transform(documents), CPU)(torch.arange(len(documents))))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [*WORD_NETWORKS, "hlstm", "graph-cnn", "word-ids", "sequence:{}", "token:{}", "frozen:{}"]
)
def test_odd_texts_give_the_same_alone_and_in_a_batch(shop, bert, name):
    encoder, network = build(shop, name.format(bert))
    together = read(encoder, network, texts(ODD_TEXTS))
    assert together.label_logits.isfinite().all()
    assert not torch.allclose(together.embedding[1], together.embedding[5])
    for row, text in enumerate(ODD_TEXTS):
        alone = read(encoder, network, texts([text]))
        torch.testing.assert_close(alone.embedding[0], together.embedding[row])
        torch.testing.assert_close(alone.label_logits[0], together.label_logits[row])


@pytest.mark.slow
@pytest.mark.parametrize("name", WORD_NETWORKS)
@pytest.mark.parametrize("agent", ["flat", "hilap-sl", "hilap", "maskable-ppo"])
def test_each_network_learns_under_each_agent(shop, tmp_path, name, agent):
    ppo = {"n_envs": 8, "n_steps": 8, "minibatch": 32} if agent == "maskable-ppo" else {}
    options = {"max_tokens": 16, "word_size": 16}
    model = run(
        tmp_path,
        data=shop,
        agent=agent,
        encoder=name,
        encoder_options=options,
        agent_options=ppo,
        epochs=4,
        rl_epochs=1,
    )
    assert model.results.test["samples_f1"] > 0.85
    assert list(Model.load(tmp_path, "cpu").predict(texts(ODD_TEXTS[:4]))) == list(model.predict(texts(ODD_TEXTS[:4])))


def test_textcnn_is_a_convolution_with_max_pooling(shop):
    encoder, network = build(shop, "textcnn", filters=4, word_size=3)
    documents = texts(["mud lace hike peg camp pole"])
    vectors = network.words(torch.tensor(encoder.transform(documents)[:, :6]).long()).mT
    expected = [
        conv1d(pad(vectors, (0, width - 1)), layer.weight.view(4, width, 3).mT, layer.bias).relu().amax(2)
        for width, layer in zip([3, 4, 5], network.filters, strict=True)
    ]
    torch.testing.assert_close(read(encoder, network, documents).embedding, torch.cat(expected, 1))


def test_bow_cnn_equals_filters_on_multi_hot_regions(shop):
    encoder, network = build(shop, "bow-cnn", word_size=5, region=4, stride=2, segments=2)
    documents = texts(["mud mud hike peg camp pole"])
    ids = pad(torch.tensor(encoder.transform(documents)[0, :6]).long(), (2, 2))
    regions = one_hot(ids.unfold(0, 4, 2), len(network.words.weight)).amax(1).float()
    pooled = (regions[:, 1:] @ network.words.weight[1:] + network.bias).relu().view(2, 2, 5).mean(1).flatten()
    torch.testing.assert_close(read(encoder, network, documents).embedding[0], pooled / (1 + pooled @ pooled).sqrt())


def test_han_attends_over_sentences_and_cuts_unpunctuated_text(shop):
    encoder, network = build(shop, "han", sentences=4, sentence_words=3)
    documents = texts(["mud lace. pole peg camp canvas"])
    ids = torch.tensor(encoder.transform(documents)).view(4, 3).long()
    assert (ids > 0).sum(1).tolist() == [2, 3, 1, 0]

    def attend(level, items):
        states = level.gru(items)[0]
        return (level.attention(states).softmax(0) * states).sum(0)

    sentences = torch.stack([attend(network.sentence, network.words(row[row > 0])) for row in ids[:3]])
    torch.testing.assert_close(read(encoder, network, documents).embedding[0], attend(network.document, sentences))


@pytest.mark.parametrize("header", ["", "4 2\n"], ids=["glove", "word2vec"])
def test_word_vectors_start_the_training_words_and_add_none(shop, tmp_path, header):
    (path := tmp_path / "vectors.txt").write_text(header + "Mud 9 9\nmud 1 2\nLACE 3 4\nzebra 5 6\nmud pie 7 7\n")
    encoder, network = build(shop, "textcnn", vectors=path)
    ids = encoder.transform(texts(["mud lace zebra"]))[0, :3]
    assert (network.words.weight[ids[:2]].tolist(), ids[2]) == ([[1, 2], [3, 4]], 1)
    path.write_text("mud 1 2\nlace 3\n")
    with pytest.raises(InputError, match="line 2: expected a word and 2 numbers"):
        build(shop, "han", vectors=path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "agent"), [("textcnn", "flat"), ("han", "hilap"), ("bow-cnn", "ppo"), ("token:{}", "flat")]
)
def test_a_trained_network_is_frozen_for_any_env_and_outlives_its_run(shop, bert, tmp_path, name, agent):
    first = run(tmp_path / "first", data=shop, agent=agent, encoder=name.format(bert), epochs=1, rl_epochs=0)
    env = gym.make("HTC-HPO-v0", data=shop, encoder=f"run:{tmp_path / 'first'}", device="cpu")
    observed = env.reset(options={"document": 3})[0]["document"]
    expected = read(first.agent.encoder, first.agent.policy.base, env.unwrapped.documents.take([3])).embedding[0]
    np.testing.assert_allclose(observed, expected / expected.norm(), atol=1e-5)
    second = run(tmp_path / "second", data=shop, agent="flat", encoder=f"run:{tmp_path / 'first'}", epochs=1)
    shutil.rmtree(tmp_path / "first")
    assert list(Model.load(tmp_path / "second", "cpu").predict(texts(["mud"]))) == list(second.predict(texts(["mud"])))

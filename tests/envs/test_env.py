import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import f1_score
from stable_baselines3.common.env_checker import check_env as sb3_check_env

import htc_gym
from htc_gym import InputError
from tests.datasets.pinning import RELEASES
from tests.datasets.test_publishers import OPTIONS, load
from tests.helpers import SHOP, label_sets, limits, shop_rows, taxonomies, with_ancestors, write_corpus, write_jsonl

SHOES, OUTDOOR, SANDALS, BOOTS, TENTS, STOP = range(6)
ENCODERS = ["lsa", "sparse", "word-ids", "index", "evidence"]


def make(data, **settings):
    return gym.make("HTC-Synthetic-v0", data=data, **settings)


def one_document(folder, edges, labels, **settings):
    env = make(
        write_corpus(folder, edges, train=[{"id": "d", "text": "a b", "labels": labels}]), encoder="index", **settings
    )
    env.reset(seed=0)
    return env


def check(env):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(env.unwrapped)
        sb3_check_env(env)


@pytest.mark.slow
@pytest.mark.parametrize("env_id", [name for name in gym.registry if name.startswith("HTC-")])
def test_both_checkers_pass_on_every_id(env_id, request):
    data = {"data": request.getfixturevalue("real_data") / "rcv1-text"} if "RCV1" in env_id else {}
    plain_id = env_id.replace("-Ask", "")
    if plain_id in RELEASES:
        data = {"data": request.getfixturevalue("real_data") / RELEASES[plain_id]}
    if env_id in ("HTC-NYT-v0", "HTC-Yelp-v0", "HTC-XNLI-v0"):
        release = env_id.split("-")[1].lower()
        load(folder := request.getfixturevalue("tmp_path"), release)
        data = {"data": folder, "data_options": OPTIONS.get(release, {})}
    check(gym.make(env_id, **data))


@pytest.mark.parametrize("encoder", ENCODERS)
def test_both_checkers_pass_with_every_encoder(shop, encoder):
    check(make(shop, encoder=encoder))


def test_an_episode_worked_out_on_paper(tmp_path):
    env = one_document(tmp_path, SHOP, ["boots"])
    steps = [env.step(action) for action in (SHOES, BOOTS, TENTS, STOP)]
    assert [step[1] for step in steps] == pytest.approx([1 / 2, 1 / 2, 6 / 7 - 1, 0])
    assert {type(step[1]) for step in steps} == {float}
    assert [step[2:4] for step in steps] == [(False, False)] * 3 + [(True, False)]
    assert (steps[1][0]["placed"].tolist(), steps[1][0]["current"]) == ([1, 1, 0, 1, 0], BOOTS)
    info = steps[-1][4]
    assert (info["labels"], info["f1"], info["document_id"]) == (["shoes", "outdoor", "boots", "tents"], 6 / 7, "d")
    assert (info["action_mask"].dtype, env.unwrapped.action_masks().dtype) == (np.int8, bool)


def test_any_adds_no_ancestors_to_predictions_or_gold(tmp_path):
    env = one_document(tmp_path, SHOP, ["shoes", "boots"], ancestors="any")
    *_, info = [env.step(action) for action in (SHOES, BOOTS, STOP)][-1]
    assert (info["labels"], info["f1"]) == (["shoes", "boots"], 1)


@pytest.mark.slow
@settings(max_examples=150)
@given(taxonomies(), limits(), st.data())
def test_the_return_is_scikit_learns_f1(tmp_path_factory, taxonomy, limits, data):
    gold = [taxonomy.labels[i] for i in data.draw(label_sets(taxonomy, 1))[0]]
    env = one_document(tmp_path_factory.mktemp("c"), taxonomy.edges, gold, **limits.model_dump())
    total, done = 0, False
    while not done:
        legal = np.flatnonzero(env.unwrapped.action_masks()).tolist()
        _, reward, done, _, info = env.step(data.draw(st.sampled_from(legal)))
        total += reward
    if limits.ancestors == "all" or taxonomy.is_tree:
        gold = with_ancestors(taxonomy, gold)
    flags = [[label in labels for label in taxonomy.labels] for labels in (gold, info["labels"])]
    assert total == pytest.approx(f1_score(*flags, zero_division=0))
    assert info["f1"] == pytest.approx(total)


@given(taxonomies(), st.data())
def test_an_oracle_reaches_one(tmp_path_factory, taxonomy, data):
    listed = data.draw(st.lists(st.sampled_from(taxonomy.labels), min_size=1))
    env = one_document(tmp_path_factory.mktemp("c"), taxonomy.edges, listed)
    gold, total = [taxonomy.index[label] for label in sorted(with_ancestors(taxonomy, listed))], 0
    while right := [label for label in gold if env.unwrapped.action_masks()[label]]:
        total += env.step(data.draw(st.sampled_from(right)))[1]
    assert total == pytest.approx(1)


@pytest.mark.slow
@pytest.mark.parametrize("encoder", ENCODERS)
@settings(max_examples=5)
@given(taxonomies(), st.data())
def test_held_out_gold_changes_no_observation_or_mask(tmp_path_factory, monkeypatch, encoder, taxonomy, data):
    def rows(seed):
        drawn = zip(shop_rows(6, seed), data.draw(label_sets(taxonomy, 6)), strict=True)
        return [row | {"labels": [taxonomy.labels[i] for i in labels]} for row, labels in drawn]

    def watch(folder):
        monkeypatch.setenv("HTC_GYM_DATA", str(folder))  # A shared cache would hide a leak.
        for split in ("train", "dev", "test"):
            env = make(folder, encoder=encoder, split=split)
            for row in range(6):
                observation, info = env.reset(options={"document": row})
                yield observation, info
                observation, *_, info = env.step(info["action_mask"].argmax())
                yield observation, info

    train = rows(0)
    one, other = (
        write_corpus(tmp_path_factory.mktemp("c"), taxonomy.edges, train=train, dev=rows(1), test=rows(2)) for _ in "ab"
    )
    assert data_equivalence(tuple(watch(one)), tuple(watch(other)), exact=True)


@pytest.mark.parametrize("action", [TENTS, SHOES, -1, 99])
def test_an_illegal_action_ends_the_episode_unpaid(tmp_path, action):
    env = one_document(tmp_path, SHOP, ["tents"])
    env.step(SHOES)
    _, reward, terminated, truncated, info = env.step(action)
    assert (reward, terminated, truncated, info["illegal_action"], info["labels"]) == (0, True, False, True, ["shoes"])
    assert env.step(OUTDOOR)[1:3] == (0, True)


def test_raising_on_an_illegal_action_leaves_the_episode_as_it_was(tmp_path):
    env = one_document(tmp_path, SHOP, ["tents"], on_illegal="raise")
    with pytest.raises(InputError, match=r"illegal action 4: the legal ones are \[0, 1, 5\]"):
        env.step(TENTS)
    assert env.step(OUTDOOR)[1:3] == (pytest.approx(2 / 3), False)


def test_a_seeded_shuffle_serves_every_document_once(shop):
    env = make(shop, encoder="index")

    def order(seed):
        return [env.reset(seed=None if i else seed)[0]["document"].item() for i in range(60)]

    first = order(3)
    env.reset()
    assert first == order(3) != order(4)
    assert sorted(first) == list(range(60))


@pytest.mark.parametrize("options", [{"document": 60}, {"document": -1}, {"document": "a"}, {"doc": 1}])
def test_a_bad_reset_option_is_refused(shop, options):
    with pytest.raises(InputError, match="document"):
        make(shop, encoder="index").reset(options=options)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_label": 2}, "Did you mean 'max_labels'"),
        ({"min_labels": 3, "max_labels": 2}, "is above max_labels"),
        ({"encoder": "las"}, "unknown encoder"),
        ({"encoder": "lsa:bert"}, "takes no model"),
        ({"encoder_options": {"dimension": 3}}, "Did you mean 'dimensions'"),
        ({"split": "valid"}, "unknown split"),
        ({"on_illegal": "skip"}, "unknown on_illegal"),
    ],
)
def test_a_bad_setting_is_named(shop, settings, message):
    with pytest.raises(InputError, match=message):
        make(shop, **settings)


def test_render_shows_what_is_placed_and_what_is_open(tmp_path):
    write_corpus(tmp_path, SHOP, train=[{"id": "d", "text": "a \x1b[2J b", "labels": []}])
    env = make(tmp_path, render_mode="ansi")
    env.reset()
    env.step(SHOES)
    assert env.render().splitlines() == [
        r"document d: a \x1b[2J b",
        "[x] 0: shoes",
        "  [ ] 2: sandals",
        "  [ ] 3: boots",
        "[ ] 1: outdoor",
        "[ ] 5: STOP",
    ]


def test_a_registered_file_is_found_from_any_directory(tmp_path, monkeypatch):
    write_jsonl(write_corpus(tmp_path, SHOP) / "items.jsonl", shop_rows(30))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(gym.registry, "HTC-Mine-v0", None)
    del gym.registry["HTC-Mine-v0"]
    htc_gym.register("HTC-Mine-v0", data="items.jsonl", taxonomy="taxonomy.tsv", max_labels=1)
    monkeypatch.chdir("/")
    env = gym.make("HTC-Mine-v0")
    assert env.reset(seed=0)[0]["document"].shape == (256,)
    assert env.step(SHOES)[4]["action_mask"].tolist() == [0, 0, 0, 0, 0, 1]

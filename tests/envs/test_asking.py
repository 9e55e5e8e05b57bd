import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import htc_gym
from htc_gym import InputError
from htc_gym.config.layering import merge
from tests.envs.test_batched import same
from tests.envs.test_env import check, make, one_document
from tests.envs.test_rewards import agreement
from tests.helpers import SHOP, SlowEpisode, label_sets, limits, shop_rows, taxonomies, with_ancestors, write_corpus

SHOES, OUTDOOR, SANDALS, BOOTS, TENTS, STOP = range(6)
ASK = STOP + 1
REWARDS = st.sampled_from(["f1", "macro", {"beta": 2, "cost": 0.1}, {"budget": 2}, agreement])


def corpus(factory, taxonomy, gold):
    rows = [{"id": str(i), "text": "a b", "labels": [taxonomy.labels[j] for j in own]} for i, own in enumerate(gold)]
    return write_corpus(factory.mktemp("c"), taxonomy.edges, train=rows)


def legal_action(data, mask):
    return data.draw(st.sampled_from(np.flatnonzero(mask).tolist()))


def test_an_episode_worked_out_on_paper(tmp_path):
    env = one_document(tmp_path, SHOP, ["boots"], ask={"cost": 0.1, "budget": 2}, render_mode="ansi")
    assert env.action_space.n == 11
    steps = [env.step(action) for action in (ASK + TENTS, SHOES, ASK + OUTDOOR, BOOTS)]
    assert [step[1] for step in steps] == [-0.1, 0, -0.1, 0]
    assert [step[4]["action_mask"][ASK:].tolist() for step in steps[:3]] == [[1, 1, 1, 1, 0], [0, 1, 1, 1, 0], [0] * 5]
    assert (steps[2][0]["answers"].tolist(), steps[2][0]["current"]) == ([0, 1, 0, 0, -1], SHOES)
    assert [step[0]["questions_left"] for step in steps] == [1, 1, 0, 0]
    assert "no  4: tents\nyes 1: outdoor\nquestions left: 0\n" in env.render()
    _, reward, done, _, info = env.step(STOP)
    assert (reward, done, info["questions"], info["f1"]) == (1, True, 2, 1)


def test_the_picture_shows_each_answer(tmp_path):
    env = one_document(tmp_path, SHOP, ["boots"], ask=0, render_mode="rgb_array")
    colours = []
    for action in (SHOES, ASK + BOOTS, ASK + TENTS):
        env.step(action)
        colours.append([(env.render() == colour).all(2).any() for colour in ((26, 127, 55), (198, 40, 40))])
    assert colours == [[False, False], [True, False], [True, True]]


@pytest.mark.slow
@settings(max_examples=60)
@given(taxonomies(), limits(), REWARDS, st.integers(0, 3), st.data())
def test_asking_follows_its_rules_and_leaves_those_of_labelling_alone(
    tmp_path_factory, taxonomy, limits, reward, budget, data
):
    (gold,) = data.draw(label_sets(taxonomy, 1))
    task = {"data": corpus(tmp_path_factory, taxonomy, [gold]), "encoder": "index", "reward": reward}
    env, plain = (make(**task, **limits.model_dump(), ask=ask) for ask in ({"cost": 0.25, "budget": budget}, None))
    taxonomy, truths = env.unwrapped.taxonomy, with_ancestors(taxonomy, [taxonomy.labels[label] for label in gold])
    slow, asked, stop, score, done = SlowEpisode(taxonomy, limits), {}, len(taxonomy), 0, False
    _, info = env.reset(seed=0)
    plain.reset(seed=0)
    while not done:
        may_ask = [label not in slow.placed | asked.keys() and len(asked) < budget for label in taxonomy.labels]
        assert info["action_mask"].tolist() == slow.mask() + may_ask
        action = legal_action(data, info["action_mask"])
        observation, paid, done, _, info = env.step(action)
        if action > stop:
            asked[label] = 1 if (label := taxonomy.labels[action - stop - 1]) in truths else -1
        else:
            score += plain.step(action)[1]
            done or slow.place(action)
        assert paid == pytest.approx(score if done else -0.25 * (action > stop))
        assert observation["answers"].tolist() == [asked.get(label, 0) for label in taxonomy.labels]
    assert info["questions"] == len(asked) == budget - observation["questions_left"]


@pytest.mark.slow
@settings(max_examples=50)
@given(taxonomies(), limits(), REWARDS, st.sampled_from([0, 0.4]), st.integers(0, 4), st.data())
def test_every_form_gives_the_same_trajectories(tmp_path_factory, taxonomy, limits, reward, error, budget, data):
    folder = corpus(tmp_path_factory, taxonomy, data.draw(label_sets(taxonomy, 3)))
    ask = {"cost": 0.05, "budget": budget, "error": error}
    task = {"encoder": "index", "reward": reward, "device": "cpu", "ask": ask, **limits.model_dump()}
    single, sb3 = make(folder, **task), htc_gym.sb3.make_vec_env(folder, seed=4, **task)
    vectors = [
        gym.make_vec("HTC-HPO-v0", data=folder, autoreset_mode="SameStep", **task),
        htc_gym.envs.TorchEnv(folder, autoreset_mode="SameStep", **task),
    ]
    observation, _ = single.reset(seed=4)
    batches = [*(env.reset(seed=4)[0] for env in vectors), sb3.reset()]
    for _ in range(15):
        mask = single.unwrapped.action_masks()
        for env, batch in zip([*vectors, sb3], batches, strict=True):
            same(batch, 0, observation)
            assert env.action_masks()[0].tolist() == mask.tolist()
        # Mostly legal actions, and sometimes any number at all.
        action = data.draw(st.sampled_from([*np.flatnonzero(mask).tolist() * 3, -1, len(mask) - 1, len(mask)]))
        observation, reward, done, _, info = single.step(action)
        steps = [env.step(np.array([action])) for env in [*vectors, sb3]]
        batches = [step[0] for step in steps]
        assert [(float(step[1][0]), bool(step[2][0])) for step in steps] == [
            (pytest.approx(reward, abs=1e-6), done)
        ] * 3
        if done:
            counts = [*(step[4]["final_info"]["questions"][0] for step in steps[:2]), steps[2][3][0]["questions"]]
            assert counts == [info["questions"]] * 3
            same(steps[2][3][0]["terminal_observation"], (), observation)
            observation, _ = single.reset()


@settings(max_examples=50)
@given(taxonomies(), limits(), REWARDS, st.booleans(), st.data())
def test_nothing_but_an_answer_reveals_the_gold_before_stop(tmp_path_factory, taxonomy, limits, reward, vector, data):
    """Two documents with one text and different gold look the same until an answer differs."""
    folder = corpus(tmp_path_factory, taxonomy, data.draw(label_sets(taxonomy, 2)))
    task = {"data": folder, "encoder": "word-ids", "reward": reward, "ask": 0.1, **limits.model_dump()}
    envs = gym.make_vec("HTC-HPO-v0", 2, None if vector else "sync", **task)
    envs.reset(options={"document": [0, 1]}) if vector else envs.reset(seed=0)
    for row, env in enumerate([] if vector else envs.envs):
        env.reset(options={"document": row})
    mask = (envs if vector else envs.envs[0].unwrapped).action_masks().reshape(-1, envs.single_action_space.n)[0]
    while (action := legal_action(data, mask)) != len(taxonomy):
        observations, *rest, info = envs.step(np.full(2, action))
        answers, mask = observations.pop("answers"), info["action_mask"][0]
        for first, second in [*observations.values(), *rest, *info.values()]:
            np.testing.assert_array_equal(first, second)
        assert ((answers[0] != 0) == (answers[1] != 0)).all()


@pytest.mark.parametrize("error", [0, 0.1, 1])
def test_answers_are_wrong_at_the_rate_asked_for_and_independently(tmp_path, error):
    folder = write_corpus(tmp_path, SHOP, train=[{"text": "a", "labels": ["boots"]}])
    envs = gym.make_vec("HTC-HPO-v0", 20_000, data=folder, encoder="index", ask={"error": error})
    wrong = []
    for seed in (0, 0, 1):
        envs.reset(seed=seed)
        answers = [envs.step(np.full(20_000, ASK + label))[0]["answers"] for label in range(5)][-1]
        wrong.append(answers != [1, 1, -1, 1, -1])
    together = wrong[0].T.astype(float) @ wrong[0] / 20_000
    np.testing.assert_allclose(together, np.where(np.eye(5), error, error**2), atol=0.006)
    assert (wrong[0] == wrong[1]).all()
    assert (wrong[0] != wrong[2]).any() == (error == 0.1)


@pytest.mark.parametrize(
    ("ask", "false_yes", "false_no"),
    [
        ({"false_yes": 0.2, "false_no": 0.11}, 0.2, 0.11),
        ({"false_no": 0.3}, 0, 0.3),
        ({"error": 0.4, "false_no": 0}, 0.4, 0),
    ],
)
def test_a_false_yes_and_a_false_no_have_rates_of_their_own(tmp_path, ask, false_yes, false_no):
    folder = write_corpus(tmp_path, SHOP, train=[{"text": "a", "labels": ["boots"]}])
    envs = gym.make_vec("HTC-HPO-v0", 20_000, data=folder, encoder="index", ask=ask)
    envs.reset(seed=0)
    answers = [envs.step(np.full(20_000, ASK + label))[0]["answers"] for label in range(5)][-1]
    applies = np.array([1, 1, 0, 1, 0])
    np.testing.assert_allclose((answers == 1).mean(0), np.where(applies, 1 - false_no, false_yes), atol=0.01)


def test_a_later_error_sets_both_rates():
    assert merge({"ask": {"false_yes": 0.2, "cost": 1}}, {"ask": {"error": 0}}) == {"ask": {"cost": 1, "error": 0}}


def test_evaluate_gives_the_mean_number_of_questions_and_takes_off_their_cost(shop):
    def ask_everything(observations, masks):
        placing = np.c_[observations["answers"] == 1, np.full(len(masks), 0.5), np.full((len(masks), 5), 2)]
        return (masks * placing).argmax(1)

    scores = htc_gym.evaluate(ask_everything, shop, encoder="index", ask=0.03)
    assert (scores["questions"], scores["samples_f1"], scores["mean_reward"]) == (5, 1, pytest.approx(0.85))
    noisy = [htc_gym.evaluate(ask_everything, shop, encoder="index", ask={"error": 0.3}, seed=s) for s in (0, 0, 1)]
    assert noisy[0] == noisy[1] != noisy[2]
    assert "questions" not in htc_gym.evaluate(lambda _, masks: masks.argmax(1), shop, encoder="index")


def test_the_belief_in_an_observation_follows_the_answers_in_every_form(shop):
    task = {"encoder": "evidence", "ask": {"belief": True}, "device": "cpu"}
    single, batch = make(shop, **task), htc_gym.envs.TorchEnv(shop, 2, **task)
    check(single)
    single.reset(options={"document": 1})
    batch.reset(options={"document": [0, 1]})
    for action in (ASK + BOOTS, SHOES, ASK + TENTS):
        observation, others = single.step(action)[0], batch.step([STOP, action])[0]
        np.testing.assert_allclose(others["belief"][1], observation["belief"], atol=1e-5)
    answered = observation["answers"] != 0
    np.testing.assert_allclose(observation["belief"][answered], observation["answers"][answered] > 0, atol=1e-6)
    assert "belief" not in make(shop, encoder="evidence", ask=0.02).observation_space.spaces


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ask": -1}, "ask.cost=-1"),
        ({"ask": True}, "ask is the cost of a question"),
        ({"ask": {"error": 2}}, "ask.error=2"),
        ({"ask": {"budgte": 2}}, "Did you mean 'budget'"),
        ({"ask": {"belief": True}}, "learned from the evidence encoder's output, but the encoder is lsa"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        make(write_corpus(tmp_path, SHOP, train=shop_rows(4)), **settings)


def test_a_cost_and_a_table_combine_in_either_order():
    layers = [{"ask": 0.05}, {"ask": {"error": 0.1}}]
    assert merge(*layers) == merge(*reversed(layers)) == {"ask": {"cost": 0.05, "error": 0.1}}
    assert merge(*layers, {"ask": None}) == {"ask": None}

"""Which pretrained model a run uses, and how. Every model here is tiny, and built by the test."""

import json
import shutil
from pathlib import Path

import huggingface_hub.constants
import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import htc_gym
from htc_gym import InputError
from htc_gym.config.settings import TrainConfig
from htc_gym.encoders.transformer.hub import blank_model, describe_model, pretrained_model
from htc_gym.envs.task import Task
from htc_gym.model.model import Model
from tests.encoders.test_networks import build, read
from tests.helpers import cli, label_scores, refuse, run, succeed, texts, write_model
from tests.runs.stored import released_scores
from tests.runs.test_safe_runs import stop_at

RELEASED = Path(__file__).parents[1] / "runs" / "format-1-all"
TEXTS = ["mud hike", "lace peg camp pole beach strap toe w1 w2 w3", "toe"]
TINY = ["--agent", "flat", "--device", "cpu", "--set", "epochs=2", "--set", "document_size=8"]


@pytest.fixture
def model(bert, tmp_path):
    return shutil.copytree(bert, tmp_path / "model")


@pytest.fixture(scope="module")
def gpt(bert, tmp_path_factory):
    """A causal model with GPT-2's tokenizer, which has no special tokens and keeps spaces."""
    folder = tmp_path_factory.mktemp("gpt")
    letters = ["<|endoftext|>", "\u0120", ":", *"abcdefghijklmnopqrstuvwxyz0123456789", "\u0120m", "\u0120t"]
    merges = [("\u0120", "m"), ("\u0120", "t")]
    transformers.GPT2Tokenizer({token: i for i, token in enumerate(letters)}, merges).save_pretrained(folder)
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=len(letters), n_embd=16, n_layer=1, n_head=2, n_positions=64)
    transformers.GPT2Model(config).save_pretrained(folder)
    return folder


def update_json(path, **values):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | values))


def as_sentence_encoder(folder, length=None, layers=(), **pooling):
    names = {"Transformer": "", "Pooling": "1_Pooling"} | {name: name for name in layers}
    modules = [{"type": f"sentence_transformers.models.{name}", "path": path} for name, path in names.items()]
    (folder / "modules.json").write_text(json.dumps(modules))
    update_json(folder / "1_Pooling" / "config.json", **pooling)
    update_json(folder / "sentence_bert_config.json", max_seq_length=length)


def without(weights, part):
    return {name: tensor for name, tensor in weights.items() if part not in name}


def change_weights(folder, change=lambda weights: {name: tensor + 0.05 for name, tensor in weights.items()}):
    save_file(change(load_file(folder / "model.safetensors")), folder / "changed", {"format": "pt"})
    (folder / "changed").replace(folder / "model.safetensors")


def task(shop, encoder, **options):
    return Task(TrainConfig(data=shop, encoder=encoder, encoder_options=options, device="cpu"))


def embed(shop, encoder, items=TEXTS, **options):
    encoder = task(shop, encoder, **options).encoder
    encoder.pin_model()
    return encoder._embedder.embed(texts(items))


@torch.no_grad()
def by_hand(folder, pool, items=TEXTS, length=64):
    tokenizer, model = (kind.from_pretrained(folder) for kind in (transformers.AutoTokenizer, transformers.AutoModel))
    inputs = [tokenizer(text, truncation=True, max_length=length, return_tensors="pt") for text in items]
    return torch.nn.functional.normalize(torch.stack([pool(model(**each).last_hidden_state[0]) for each in inputs]))


def mean(states):
    return states.mean(0)


@pytest.mark.parametrize(
    ("config", "pool"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda states: states[0]),
        ({"pooling_mode_max_tokens": True}, lambda states: states.amax(0)),
        ({"pooling_mode_mean_sqrt_len_tokens": True}, mean),
        ({"pooling_mode": "lasttoken"}, lambda states: states[-1]),
        ({"pooling_mode": "weightedmean"}, lambda states: torch.arange(1.0, len(states) + 1) @ states),
    ],
    ids=["cls", "max", "sqrt", "last", "weighted"],
)
def test_a_sentence_encoder_is_pooled_and_cut_as_its_folder_says(shop, model, config, pool):
    as_sentence_encoder(model, 7, **config)
    np.testing.assert_allclose(embed(shop, f"evidence:{model}"), by_hand(model, pool, length=7), atol=1e-5)


def test_options_override_the_folder_and_a_newer_folder_leaves_the_length_to_its_tokenizer(shop, model):
    as_sentence_encoder(model, pooling_mode="cls")
    update_json(model / "tokenizer_config.json", model_max_length=300)
    update_json(model / "config_sentence_transformers.json", prompts={"ask": "w7 "}, default_prompt_name="ask")
    long = [" ".join(["mud", "peg"] * 200)]
    expected = by_hand(model, lambda states: states[0], [f"w7 {long[0]}"], 300)
    np.testing.assert_allclose(embed(shop, f"evidence:{model}", long), expected, atol=1e-6)
    found = embed(shop, f"evidence:{model}", pooling="mean", max_tokens=5, prefix="")
    np.testing.assert_allclose(found, by_hand(model, mean, length=5), atol=1e-5)


@pytest.mark.parametrize("kind", ["frozen", "evidence", "sequence", "token"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda weights: {f"_orig_mod.{key}": value for key, value in weights.items()}, "lacks .* '_orig_mod"),
        (lambda weights: without(weights, "0.output.dense.bias"), "lacks 1 of .*0.output.dense.bias"),
        (lambda weights: weights | {"embeddings.LayerNorm.bias": torch.zeros(3)}, "other shapes .*LayerNorm.bias"),
    ],
    ids=["compiled", "one missing", "shape"],
)
def test_weights_that_would_be_drawn_at_random_are_refused(shop, model, tmp_path, kind, change, message):
    change_weights(model, change)
    with pytest.raises(InputError, match=message):
        run(tmp_path / "run", data=shop, agent="flat", encoder=f"{kind}:{model}")
    assert not (tmp_path / "run").exists()


def test_a_checkpoint_needs_no_pooler_and_may_have_a_head(shop, bert, model):
    def as_masked_model(weights):
        kept = {f"bert.{key}": value for key, value in without(weights, "pooler").items()}
        return kept | {"cls.predictions.bias": torch.zeros(3)}

    change_weights(model, as_masked_model)
    np.testing.assert_allclose(embed(shop, f"frozen:{model}"), by_hand(bert, mean), atol=1e-5)


@pytest.mark.parametrize("name", ["model.safetensors", "pytorch_model.bin"])
@pytest.mark.parametrize("kept", [0, 100])
def test_a_truncated_checkpoint_is_refused(shop, model, name, kept):
    torch.save(load_file(model / "model.safetensors"), model / "pytorch_model.bin")
    content = (model / name).read_bytes()
    (model / "model.safetensors").unlink()
    (model / name).write_bytes(content[:kept])
    with pytest.raises(InputError, match="Check its files"):
        embed(shop, f"frozen:{model}")


@pytest.mark.parametrize(
    ("file", "settings", "named"),
    [
        ("1_Pooling/config.json", {"pooling_mode": ["cls", "mean"]}, "cls and mean pooling joined"),
        ("1_Pooling/config.json", {"include_prompt": False}, "include_prompt=false"),
        ("sentence_bert_config.json", {"do_lower_case": True}, "do_lower_case"),
        ("config_sentence_transformers.json", {"truncate_dim": 8}, "truncate_dim"),
    ],
)
def test_what_cannot_be_run_as_published_is_refused(shop, gpt, tmp_path, file, settings, named):
    model = shutil.copytree(gpt, tmp_path / "model")
    as_sentence_encoder(model, 7, pooling_mode="mean")
    update_json(model / file, **settings)
    with pytest.raises(InputError, match=f"as it was published. Not supported: {named}"):
        embed(shop, f"frozen:{model}", prefix="w9 ")


def test_settings_that_change_nothing_are_no_reason_to_refuse(shop, model):
    as_sentence_encoder(model, 7, ["Normalize"], pooling_mode=["cls", "mean"], include_prompt=False)
    update_json(model / "sentence_bert_config.json", do_lower_case=True)  # Its tokenizer does that already.
    found = embed(shop, f"evidence:{model}", pooling="mean")
    np.testing.assert_allclose(found, by_hand(model, mean, length=7), atol=1e-5)


def test_a_dense_layer_is_refused_for_a_new_run_and_left_out_of_one_that_was_trained_without_it(shop, model, tmp_path):
    as_sentence_encoder(model, 7, pooling_mode="mean")
    trained = run(tmp_path / "run", data=shop, agent="flat", encoder=f"frozen:{model}", epochs=1)
    as_sentence_encoder(model, 7, ["Dense"])
    with pytest.raises(InputError, match="Not supported: its Dense layer"):
        embed(shop, f"frozen:{model}")
    assert htc_gym.load(tmp_path / "run").predict_scores(TEXTS) == label_scores(trained, texts(TEXTS))
    assert task(shop, f"sequence:{model}").features("train").nnz  # A head takes the place of those layers.


@pytest.mark.parametrize("kind", ["frozen", "evidence", "token"])
def test_static_embeddings_are_refused_by_name(shop, tmp_path, kind):
    modules = [{"type": "sentence_transformers.models.StaticEmbedding", "path": "0_StaticEmbedding"}]
    (tmp_path / "modules.json").write_text(json.dumps(modules))
    with pytest.raises(InputError, match="made of StaticEmbedding, with no transformer"):
        task(shop, f"{kind}:{tmp_path}").features("train")


def test_added_tokens_are_part_of_the_pinned_model(shop, model):
    update_json(model / "special_tokens_map.json", unk_token="[UNK]")
    encoder = task(shop, f"frozen:{model}").encoder
    encoder.pin_model()
    update_json(model / "special_tokens_map.json", unk_token="[MASK]")
    with pytest.raises(InputError, match=r"differs in special_tokens_map\.json"):
        task(shop, "frozen", **encoder.options.model_dump())


def test_damaged_or_missing_settings_are_refused(shop, model):
    as_sentence_encoder(model, 7, pooling_mode="cls")
    shutil.rmtree(model / "1_Pooling")
    with pytest.raises(InputError, match=r"lacks 1_Pooling/config\.json"):
        embed(shop, f"frozen:{model}")
    as_sentence_encoder(model, 7, pooling_mode="median")
    with pytest.raises(InputError, match=r"settings are damaged.*median"):
        embed(shop, f"frozen:{model}")
    with pytest.raises(InputError, match="the encoder names none"):
        task(shop, "evidence", prefix="query: ")


def test_a_prefix_is_read_as_if_typed_and_in_every_window(shop, bert, gpt):
    for folder in (bert, gpt):
        expected = by_hand(folder, mean, [f"w9: {text}" for text in TEXTS], 9)
        found = embed(shop, f"evidence:{folder}", prefix="w9: ", max_tokens=9)
        np.testing.assert_allclose(found, expected, atol=1e-5)
    # Both windows hold the same three tokens, so each is the short text.
    found = embed(shop, f"frozen:{bert}", ["mud peg toe mud peg toe"], prefix="w9 ", window=6, overlap=0)
    np.testing.assert_allclose(found, by_hand(bert, mean, ["w9 mud peg toe"]), atol=1e-5)


def test_a_head_takes_a_prefix(shop, bert):
    encoder, network = build(shop, f"sequence:{bert}", prefix="w9 ")
    inputs = transformers.AutoTokenizer.from_pretrained(bert)("w9 mud", "peg", return_tensors="pt")
    expected = network.model(**inputs).last_hidden_state[:, 0]
    torch.testing.assert_close(read(encoder, network, texts(["mud"], ["peg"])).embedding, expected)


def test_the_cache_tells_pooling_length_prefix_and_weights_apart(shop, model):
    def features(**options):
        return task(shop, f"frozen:{model}", **options).features("train").tobytes()

    found = [features(), features(pooling="max"), features(window=6), features(prefix="w1 ")]
    as_sentence_encoder(model, pooling_mode="cls")
    found.append(features())
    as_sentence_encoder(model, 6)
    found.append(features())
    change_weights(model)
    assert len({*found, features()}) == 7


def test_the_evidence_is_fitted_again_when_only_the_folders_pooling_changes(shop, model):
    as_sentence_encoder(model, pooling_mode="cls")
    before = task(shop, f"evidence:{model}").features("train")
    update_json(model / "1_Pooling" / "config.json", pooling_mode="max")
    assert (task(shop, f"evidence:{model}").features("train") != before).nnz


def test_a_moved_model_is_found_by_every_command_and_another_is_refused(shop, model, tmp_path):
    out, moved, other = tmp_path / "run", tmp_path / "moved", tmp_path / "other"
    as_sentence_encoder(model, 7, pooling_mode="max")
    succeed("train", shop, "--out", out, "--encoder", f"frozen:{model}", *TINY)
    expected = htc_gym.load(out).predict_scores(TEXTS)
    change_weights(shutil.copytree(model.rename(moved), other))
    as_sentence_encoder(moved, 5, pooling_mode="cls")  # The run has its own record of these.
    for command in (
        ["predict", out, shop / "test.jsonl"],
        ["evaluate", out],
        ["explain", out, "mud"],
        ["report", out, "--out", tmp_path / "report.html"],
        ["train", shop, "--out", out, "--resume"],
    ):
        refuse("--model-folder", *command)
        refuse("other", *command, "--model-folder", other)
        succeed(*command, "--model-folder", moved)
    assert htc_gym.load(out, model_folder=moved).predict_scores(TEXTS) == expected
    with pytest.raises(InputError, match=r"other is not the model .* differs in model\.safetensors"):
        htc_gym.load(out, model_folder=other)
    refuse("no such model folder", "evaluate", out, "--model-folder", model)
    refuse("is the input", "predict", out, "--model-folder", moved, "--out", moved / "config.json")
    update_json(moved / "tokenizer_config.json", do_lower_case=False)
    refuse("differs in tokenizer_config.json", "evaluate", out, "--model-folder", moved)


def test_a_run_on_another_runs_network_finds_that_ones_moved_model(shop, model, tmp_path):
    run(tmp_path / "first", data=shop, agent="flat", encoder=f"frozen:{model}", epochs=1)
    second = run(tmp_path / "second", data=shop, agent="flat", encoder=f"run:{tmp_path / 'first'}", epochs=1)
    loaded = htc_gym.load(tmp_path / "second", model_folder=model.rename(tmp_path / "moved"))
    assert loaded.predict_scores(TEXTS) == label_scores(second, texts(TEXTS))


def test_every_shard_of_a_large_model_is_checked(shop, model, tmp_path):
    transformers.AutoModel.from_pretrained(model).save_pretrained(sharded := tmp_path / "shards", max_shard_size="40KB")
    transformers.AutoTokenizer.from_pretrained(model).save_pretrained(sharded)
    (encoder := task(shop, f"frozen:{sharded}").encoder).pin_model()
    _, *_, last = sorted(sharded.glob("*.safetensors"))
    last.write_bytes(last.read_bytes()[:-4] + b"1234")
    with pytest.raises(InputError, match=f"differs in {last.name}"):
        task(shop, "frozen", **encoder.options.model_dump())


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["frozen", "sequence"])
def test_a_run_keeps_to_its_commit_when_the_hub_moves_on(shop, bert, tmp_path, monkeypatch, kind):
    """The Hub's cache, used offline, stands in for the Hub."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    repository, old, new = tmp_path / "models--some--model", "a" * 40, "b" * 40
    shutil.copytree(bert, repository / "snapshots" / old)
    change_weights(shutil.copytree(bert, repository / "snapshots" / new))
    for commit in (old, new):  # How the cache notes that the Hub has no such file
        (repository / ".no_exist" / commit).mkdir(parents=True)
        (repository / ".no_exist" / commit / "modules.json").touch()
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(old)
    train = ["train", shop, "--encoder", f"{kind}:some/model", *TINY, "--out"]
    with pytest.MonkeyPatch.context() as patch:
        stop_at(patch, 2)
        assert "--resume goes on" in cli(*train, tmp_path / "broken").stderr
    (repository / "refs" / "main").write_text(new)
    succeed(*train, tmp_path / "broken", "--resume")
    succeed(*train, tmp_path / "whole", "--set", f"encoder_options.revision={old}")
    broken, whole = (htc_gym.load(tmp_path / name) for name in ("broken", "whole"))
    assert broken.settings["encoder_options"]["pinned"]["commit"] == old
    assert broken.predict_scores(TEXTS) == whole.predict_scores(TEXTS)
    (encoder := task(shop, f"{kind}:some/model").encoder).pin_model()
    assert encoder.options.pinned.commit == new


@pytest.mark.parametrize("name", ["flat-frozen", "evidence-model"])
def test_a_run_of_format_1_ignores_what_its_models_folder_says_and_finds_it_moved(name, tmp_path):
    as_sentence_encoder(moved := shutil.copytree(RELEASED / "bert", tmp_path / "moved"), 4, pooling_mode="cls")
    expected = released_scores(RELEASED, name)
    htc_gym.load(RELEASED / name, model_folder=moved).save(tmp_path / "again")
    found = htc_gym.load(tmp_path / "again", device="cpu").predict_scores(list(expected))
    assert found == [pytest.approx(scores, abs=2e-4) for scores in expected.values()]


def test_an_unfinished_run_of_format_1_resumes_with_the_mean_and_the_old_length(shop, model, tmp_path):
    train = ["train", shop, "--encoder", f"frozen:{model}", *TINY, "--out"]
    succeed(*train, tmp_path / "whole")
    with pytest.MonkeyPatch.context() as patch:
        stop_at(patch, 2)
        cli(*train, tmp_path / "old")
    config = json.loads((path := tmp_path / "old" / "checkpoints" / "settings.json").read_text())["config"]
    update_json(path, format_version=1, config=config | {"encoder_options": {}}, sources={})
    as_sentence_encoder(model, 4, pooling_mode="cls")
    assert "Resuming after" in succeed(*train, tmp_path / "old", "--resume").stderr
    old, whole = (htc_gym.load(tmp_path / name).predict_scores(TEXTS) for name in ("old", "whole"))
    assert old == whole


@pytest.mark.parametrize(("kind", "padding", "longest"), [("Roberta", 1, 18), ("MPNet", 1, 18), ("Bert", 0, 20)])
def test_a_long_text_fills_exactly_the_positions_that_the_model_has(shop, model, kind, padding, longest):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1}
    config = transformers.AutoConfig.for_model(
        kind.lower(), vocab_size=70, max_position_embeddings=20, pad_token_id=padding, **sizes
    )
    transformers.AutoModel.from_config(config).save_pretrained(model)
    assert describe_model(str(model))["longest"] == longest
    assert np.isfinite(embed(shop, f"frozen:{model}", ["mud " * 50])).all()


def test_the_sequence_head_reads_a_causal_models_last_token_also_once_saved(shop, gpt, tmp_path):
    run(tmp_path, data=shop, agent="flat", encoder=f"sequence:{gpt}", epochs=0)
    agent = Model.load(tmp_path, "cpu").agent
    found = read(agent.encoder, agent.policy.base.eval(), texts([*TEXTS, ""])).embedding
    torch.testing.assert_close(torch.nn.functional.normalize(found[:3]), by_hand(gpt, lambda states: states[-1]))
    assert found.isfinite().all()


def test_a_causal_model_is_not_pooled_on_its_first_token(shop, gpt):
    with pytest.raises(InputError, match="first token has seen nothing"):
        embed(shop, f"frozen:{gpt}", pooling="cls")
    assert not embed(shop, f"frozen:{gpt}", ["", "mud"], pooling="max")[0].any()


@pytest.mark.parametrize("attention", ["someone/attention-kernel", "flash_attention_2"])
def test_no_kernel_is_asked_for_whatever_the_models_config_says(model, monkeypatch, attention):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.delenv("USE_HUB_KERNELS", raising=False)
    asked = []
    monkeypatch.setattr(
        transformers.PreTrainedModel, "set_use_kernels", lambda self, use, *rest, **more: asked.append(use)
    )
    update_json(model / "config.json", attn_implementation=attention)
    for built in (pretrained_model(str(model)), blank_model(describe_model(str(model)))):
        assert built.train().config._attn_implementation == "sdpa"
    assert asked == [False]


def test_a_model_that_would_fetch_a_kernel_regardless_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    update_json(write_model(tmp_path) / "config.json", quantization_config={"quant_method": "fp8"})
    with pytest.raises(InputError, match="is quantised"):
        pretrained_model(str(tmp_path))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with pytest.raises(InputError, match="yoso model, for which transformers fetches kernel code"):
        blank_model({"config": {"model_type": "yoso"}})

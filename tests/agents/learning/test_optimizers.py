"""The optimizer where tables are sparse, as on a CPU, and where they are dense, as on MPS or several GPUs."""

import numpy as np
import pytest
import torch
from torch import nn, optim

from htc_gym.agents.learning.optimizers import Optimizer
from htc_gym.runs.store import load_packed, save_packed
from htc_gym.utils.adamw import AdamW

RATE = 0.1
UPDATES = 10


def network():
    """It has a table in a pretrained part and one outside it, so that the order of its groups is not its own."""
    torch.manual_seed(0)
    pretrained = nn.Sequential(nn.Embedding(4, 3, sparse=True), nn.Linear(3, 3))
    pretrained.rate_share = 0.5
    parts = {"first": nn.Linear(3, 3), "pretrained": pretrained, "table": nn.Embedding(4, 3, sparse=True)}
    return nn.ModuleDict(parts | {"last": nn.Linear(3, 3)})


def optimizer_of(parts, sparse, weight_decay=0.0):
    if not sparse:
        Optimizer(parts, RATE, 0, UPDATES)  # An earlier stage, which finds the tables as they were built
        parts["table"].sparse = parts["pretrained"][0].sparse = False
    return Optimizer(parts, RATE, weight_decay, UPDATES)


def loss(parts, rows=(0, 1, 2, 3)):
    rows = torch.tensor(rows)
    return parts["last"](parts["first"](parts["pretrained"](rows) + parts["table"](rows))).square().sum() * 10


def descend(parts, optimizer, steps):
    for _ in range(steps):
        optimizer.descend(loss(parts))


@pytest.mark.slow
@pytest.mark.parametrize("sparse_after", [True, False])
@pytest.mark.parametrize("sparse_before", [True, False])
def test_training_goes_on_alike_whether_or_not_the_tables_were_sparse(sparse_before, sparse_after, tmp_path):
    # Every batch uses every row, so sparse and dense Adam take the same steps.
    unbroken = network()
    stopped = network()
    resumed = network()
    descend(unbroken, optimizer_of(unbroken, True), 6)
    first = optimizer_of(stopped, sparse_before)
    descend(stopped, first, 3)
    save_packed(first.get_state(), tmp_path / "state")
    resumed.load_state_dict(stopped.state_dict())
    second = optimizer_of(resumed, sparse_after)
    second.set_state(load_packed(tmp_path / "state"))
    descend(resumed, second, 3)
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict())


@pytest.mark.parametrize("sparse_after", [True, False])
@pytest.mark.parametrize("sparse_before", [True, False])
def test_the_numbered_moments_of_format_1_reach_their_own_weights(sparse_before, sparse_after):
    parts = network()
    weights = dict(parts.named_parameters())
    tables = ["pretrained.0.weight", "table.weight"]
    own = ["first.weight", "first.bias", "table.weight", "last.weight", "last.bias"]
    order = [*own, "pretrained.0.weight", "pretrained.1.weight", "pretrained.1.bias"]
    kinds = {optim.AdamW: order}
    if sparse_before:
        kinds = {optim.AdamW: [name for name in order if name not in tables], optim.SparseAdam: tables}
    parts["table"].sparse = parts["pretrained"][0].sparse = sparse_before
    loss(parts).backward()
    stored = []
    expected = {}
    for kind, names in kinds.items():
        old = kind([weights[name] for name in names])
        old.step()
        moments = [{key: np.asarray(value) for key, value in old.state[weights[name]].items()} for name in names]
        stored.append(list(enumerate(moments)))
        expected |= dict(zip(names, moments, strict=True))
    optimizer = optimizer_of(network(), sparse_after)
    optimizer.set_state({"done": 1, "moments": stored})
    np.testing.assert_equal(optimizer.get_state(), {"done": 1, "moments": expected})


@pytest.mark.parametrize("sparse", [True, False])
def test_a_table_never_decays(sparse):
    parts = network()
    optimizer_of(parts, sparse, weight_decay=1.0).descend(0 * loss(parts, [0]))
    before = network().state_dict()
    changed = {name for name, weights in parts.state_dict().items() if not torch.equal(weights, before[name])}
    assert before.keys() - changed == {"pretrained.0.weight", "table.weight"}


def test_our_adamw_takes_the_same_steps_as_that_of_torch():
    ours = network()["first"]
    theirs = network()["first"]
    own = AdamW(ours.parameters(), 0.3)
    usual = optim.AdamW(theirs.parameters(), weight_decay=0.3, fused=True)
    for rate, beta1 in ((0.1, 0.95), (0.3, 0.85), (0.01, 0.9)):
        for layer, optimizer in ((ours, own), (theirs, usual)):
            optimizer.zero_grad()
            layer(torch.eye(3)).square().sum().backward()
        own.step(rate, beta1)
        usual.param_groups[0].update(lr=rate, betas=(beta1, 0.999))
        usual.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)

"""A run trains the same in a pack, alone, and in a plain PyTorch loop."""

import pytest
import torch
from torch import nn

from normlab.training import optimizers
from normlab.training.replay import rewrites
from tests.factories import names, schemes
from tests.training.helpers import assert_same, make_pack, state_of, trained, validation_scores

VARIANTS = [
    {"seed": 0, "lr": 0.01, "weight_decay": 0.01, "clip": 1.0},
    {"seed": 1, "lr": 0.003, "weight_decay": 0.0, "clip": 5.0, "schedule": "step", "init": "xavier"},
    {"seed": 1, "lr": 0.001, "weight_decay": 0.1, "clip": 0.5, "schedule__warmup": 5},
]
TINY_CNN = {"model": "cnn", "model__width": 8, "model__depth": 2}


def assert_packed_equals_alone(variants=VARIANTS, checked=(1,), **shared):
    pack = trained(variants, **shared)
    assert pack.loss_sum.isfinite().all()
    for index in checked:
        assert_same(state_of(pack, index), state_of(trained([variants[index]], replay=False, **shared)), 1e-6)


@pytest.mark.parametrize("optimizer", names("optimizer"))
@pytest.mark.parametrize("model", [{"model": "mlp"}, TINY_CNN], ids=["mlp", "cnn"])
def test_packed_equals_alone_under_each_optimizer(optimizer, model):
    assert_packed_equals_alone(checked=(0, 1, 2), optimizer=optimizer, dropout=0.3, data__augment=True, **model)


@pytest.mark.parametrize("norm", schemes())
def test_packed_equals_alone_under_each_scheme(norm):
    assert_packed_equals_alone(norm=norm, dropout=0.2, dropout_kind="channel", max_steps=8, **TINY_CNN)


@pytest.mark.parametrize(
    "shared",
    [
        {"model": "vgg11", "model__width": 4},
        {"model": "resnet20", "model__width": 4},
        {"model": "lstm"},
        {"model": "gru", "norm": "layer"},
        {"norm": "group", "norm__groups": 4, "accumulate": 2},
    ],
    ids=str,
)
def test_packed_equals_alone_in_each_family(shared):
    assert_packed_equals_alone(max_steps=4, **shared)


@pytest.mark.parametrize("model", [{"model": "mlp"}, TINY_CNN], ids=["mlp", "cnn"])
@pytest.mark.parametrize("seeds", [(1, 1), (0, 0, 1, 1)])
def test_runs_of_one_seed_share_their_batch_and_still_match(model, seeds):
    variants = [{"seed": seed, "lr": 0.01 * (index + 1)} for index, seed in enumerate(seeds)]
    assert_packed_equals_alone(variants, range(len(seeds)), dropout=0.3, max_steps=8, **model)


@pytest.mark.parametrize(
    ("settings", "reference"),
    [
        ({"optimizer": "sgd"}, lambda groups: torch.optim.SGD(groups, momentum=0.9)),
        ({"optimizer__nesterov": True}, lambda groups: torch.optim.SGD(groups, momentum=0.9, nesterov=True)),
        ({"optimizer__momentum": 0.0}, torch.optim.SGD),
        ({"optimizer": "adam"}, torch.optim.Adam),
        ({"optimizer": "adamw"}, torch.optim.AdamW),
        ({"optimizer": "rmsprop"}, torch.optim.RMSprop),
        (
            {"optimizer": "rmsprop", "optimizer__momentum": 0.5},
            lambda groups: torch.optim.RMSprop(groups, momentum=0.5),
        ),
    ],
)
def test_a_packed_run_equals_a_plain_loop(settings, reference):
    pack = make_pack(VARIANTS, model__depth=1, **settings)
    model = nn.Sequential(nn.Linear(784, 16, bias=False), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 10)).double()
    first, head = (layer for layer in pack.stack.member(0).modules() if isinstance(layer, nn.Linear))
    model[0].load_state_dict(first.state_dict())
    model[3].load_state_dict(head.state_dict())
    decayed, spared = [model[0].weight, model[3].weight], [*model[1].parameters(), model[3].bias]
    optimizer = reference(
        [{"params": decayed, "weight_decay": 0.01, "lr": 0.01}, {"params": spared, "weight_decay": 0, "lr": 0.01}]
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 40)
    total_loss = 0
    for step in range(40):
        x, y = pack.batch(0, step)
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x.flatten(1)), y)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        total_loss += loss.item()

    pack.advance(40)
    x = pack.data.scale(pack.data.val.x)
    assert_same(pack.stack.member(0).eval()(x), model.eval()(x.flatten(1)), 1e-6)
    assert_same(first.weight, model[0].weight, 1e-6)
    assert pack.loss_sum[0].item() == pytest.approx(total_loss, abs=1e-6)


def test_adam_in_one_call_for_all_the_runs_equals_a_call_for_each(monkeypatch):
    variants = [{"seed": seed, "lr": 0.001 * (seed + 1)} for seed in range(9)]
    settings = {"optimizer": "adamw", "weight_decay": 0.1, "norm": "none", "model__depth": 1, "max_steps": 5}
    apart, calls, fused = trained(variants, **settings), [], optimizers.Adam._fused
    monkeypatch.setattr(optimizers, "launches_dominate", lambda device: True)
    monkeypatch.setattr(optimizers.Adam, "_fused", lambda *arguments: calls.append(fused(*arguments)))
    assert_same(trained(variants, **settings).state, apart.state, 1e-12)
    assert len(calls) == 1  # that of the recording


def test_runs_of_different_shapes_cannot_share_a_pack():
    with pytest.raises(ValueError, match="differ in batch_size, whether gradients are clipped"):
        make_pack([{}, {"batch_size": 4, "clip": 1.0}])


def test_micro_batches_add_up_to_the_batch_unless_the_norm_sees_it():
    whole, split = (state_of(trained([{}], norm="layer", accumulate=parts)) for parts in (1, 4))
    assert_same(whole, split, 1e-10)
    whole, split = (state_of(trained([{}], norm="batch", accumulate=parts)) for parts in (1, 4))
    with pytest.raises(AssertionError):
        assert_same(whole, split, 1e-3)


def test_where_chunks_end_changes_no_bit():
    settings = {"precision": "32", "dropout": 0.3, "data__augment": True}
    pack = make_pack(VARIANTS, **settings)
    for stop in (1, 2, 24, 25, 26, 40):
        pack.advance(stop)
    assert_same(pack.state, trained(VARIANTS, **settings).state)


@pytest.mark.parametrize(
    "settings",
    [{"dropout": 0.3}, TINY_CNN, {"norm": "group", **TINY_CNN}, {"norm": "noisy_batch", "dropout": 0.3, **TINY_CNN}],
    ids=str,
)
def test_the_recorded_step_gives_the_bits_of_the_step_itself(settings, monkeypatch):
    monkeypatch.setattr(rewrites, "_faster_on_cpu", lambda calls: calls)
    settings = settings | {"precision": "32", "max_steps": 5}
    replayed = trained(VARIANTS, **settings)
    monkeypatch.setattr("normlab.training.pack.replay_of", lambda step, device: step)
    assert_same(replayed.state, trained(VARIANTS, **settings).state)


@pytest.mark.parametrize("variants", [VARIANTS, VARIANTS[1:], VARIANTS[:1]], ids=["seeds", "one seed", "alone"])
@pytest.mark.parametrize("norm", ["batch", "none"])
def test_the_faster_kernels_change_only_the_rounding(variants, norm):
    settings = {
        "precision": "32",
        "norm": norm,
        "max_steps": 3,
        "batch_size": 64,
        "model__width": 200,
        "activation": "tanh",
    }
    replayed, plain = trained(variants, **settings), trained(variants, replay=False, **settings)
    assert_same(replayed.stack.tensors, plain.stack.tensors, 1e-5)
    assert_same(*(validation_scores(pack, "loss") for pack in (replayed, plain)), 1e-5)


@pytest.mark.gpu
@pytest.mark.parametrize("settings", [{}, TINY_CNN, {"model": "lstm"}, {"optimizer": "adam"}], ids=str)
def test_packed_equals_alone_on_a_gpu(settings):
    assert_packed_equals_alone(device="cuda", dropout=0.3, data__augment=True, **settings)


@pytest.mark.gpu
@pytest.mark.parametrize("settings", [{"optimizer": "adam"}, TINY_CNN, {"model": "vit"}], ids=str)
def test_a_step_becomes_a_cuda_graph(settings, monkeypatch):
    launches, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: launches.append(replay(graph)))
    trained(VARIANTS, device="cuda", precision="32", dropout=0.3, max_steps=3, **settings)
    assert len(launches) == 3

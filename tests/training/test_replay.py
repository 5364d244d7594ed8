from contextlib import suppress

import numpy as np
import pytest
import torch
from torch import Tensor
from torch.nn import functional

from normlab.training.replay.playback import replay_of
from normlab.training.replay.recording import Unrecordable, aten, record
from normlab.training.replay.rewrites import rewrite
from tests.training.helpers import assert_same


def pooled(x):
    return functional.max_pool2d(x.relu(), 2)


def pooled_and_changed(x):
    y = pooled(x)
    y += 1
    return y


def pooled_and_kept(x):
    active = x.relu()
    return functional.max_pool2d(active, 2) + active.mean()


def with_a_fresh_constant(x):
    return x * torch.tensor([1.0]).add_(1) + x.transpose(2, 3) * x


@pytest.mark.parametrize("layer", [pooled, pooled_and_changed, pooled_and_kept, with_a_fresh_constant])
def test_a_replay_gives_the_functions_output_and_gradient_on_new_input(layer):
    generator = torch.Generator().manual_seed(0)
    x, output, gradient = torch.zeros(2, 3, 4, 4), torch.zeros(()), torch.zeros(2, 3, 4, 4)

    def step():
        leaf = x.detach().requires_grad_()
        loss = layer(leaf - 1).square().sum()
        output.copy_(loss.detach())
        gradient.copy_(torch.autograd.grad(loss, leaf)[0])

    replay = replay_of(step, x.device)
    for _ in range(2):
        x.normal_(generator=generator)
        step()
        expected = [output.clone(), gradient.clone()]
        output.zero_(), gradient.zero_()
        replay()
        assert_same([output, gradient], expected)


def add_to(total, term):
    torch.add(term, total, alpha=0.9, out=total)


def only_added(x, total, seen):
    add_to(total, x @ x)


def also_read(x, total, seen):
    product = x @ x
    add_to(total, product)
    seen.copy_(product)


def added_after_a_look_at_the_total(x, total, seen):
    product = x @ x
    seen.copy_(total)
    add_to(total, product)


def added_in_another_layout(x, total, seen):
    add_to(total, (x @ x).mT)


def added_to_a_factor(x, total, seen):
    add_to(total, x @ total)


@pytest.mark.parametrize("shape", [(80, 80), (3, 64, 64)])
@pytest.mark.parametrize(
    "update", [only_added, also_read, added_after_a_look_at_the_total, added_in_another_layout, added_to_a_factor]
)
def test_a_product_goes_straight_into_a_sum_only_where_nothing_else_changes(update, shape):
    start = torch.randn(3, *shape, generator=torch.Generator().manual_seed(0))
    expected, found = list(start.double()), [part.clone() for part in start]
    update(*expected)

    kernels = [call.kernel for call in rewrite(record(lambda: update(*found)), start.device)]
    replay = replay_of(lambda: update(*found), start.device)
    for tensor, part in zip(found, start, strict=True):
        tensor.copy_(part)
    replay()
    torch.testing.assert_close(found, expected, check_dtype=False, rtol=0, atol=1e-4)
    assert (aten.add.out not in kernels) == (update is only_added)


def caught(x):
    with suppress(Exception):
        x.item()


@pytest.mark.parametrize(
    "read",
    [float, bool, caught, Tensor.tolist, np.asarray, Tensor.nonzero, lambda x: x[x > 0], lambda x: torch.equal(x, x)],
)
def test_a_function_that_reads_a_value_cannot_be_recorded(read):
    x = torch.ones(1)
    with pytest.raises(Unrecordable, match="reads a tensor's value"):
        replay_of(lambda: read(x + 1), x.device)

"""Changes to a recording that compute the same values with less work."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from normlab.training.replay.cpu_kernels import faster_kernel
from normlab.training.replay.recording import Call, Geometry, Temporary, aten

# Elementwise kernels, and the twins that write over their first argument.
IN_PLACE: dict[Callable[..., Any], Callable[..., Any]] = {
    aten.relu.default: Tensor.relu_,
    aten.sigmoid.default: Tensor.sigmoid_,
    aten.tanh.default: Tensor.tanh_,
    aten.add.Tensor: Tensor.add_,
    aten.sub.Tensor: Tensor.sub_,
    aten.mul.Tensor: Tensor.mul_,
    aten.div.Tensor: Tensor.div_,
    aten.threshold_backward.default: lambda g, x, at: aten.threshold_backward.grad_input(g, x, at, grad_input=g),
}
# Matrix products, and the twins that add the product to a multiple of their first argument.
ADDING_PRODUCTS: dict[Callable[..., Any], Callable[..., Any]] = {
    aten.mm.default: aten.addmm_.default,
    aten.bmm.default: aten.baddbmm_.default,
}


def rewrite(calls: list[Call], device: torch.device) -> list[Call]:
    calls = _in_place(_pool_before_relu(_without_unused(calls)))
    return _faster_on_cpu(calls) if device.type == "cpu" else calls


def _faster_on_cpu(calls: list[Call]) -> list[Call]:
    """The only changes that may round differently."""
    calls = _products_into_sums(calls)
    read = _readers(calls).keys()
    for call in calls:
        call.kernel = faster_kernel(call, call.makes & read)
    return calls


def _without_unused(calls: list[Call]) -> list[Call]:
    """A call stays if it changes a lasting tensor or a generator, or leads to one that does."""
    kept: list[Call] = []
    needed: set[str] = set()
    for call in reversed(calls):
        changed = [leaf.name if isinstance(leaf, Temporary) else None for leaf in call.changes]
        if None in changed or needed & {*changed, *call.makes}:
            kept.append(call)
            needed |= call.reads
    return kept[::-1]


def _readers(calls: Sequence[Call]) -> dict[str, list[Call]]:
    readers = defaultdict(list)
    for call in calls:
        for name in call.reads:
            readers[name].append(call)
    return readers


def _is_whole(x: object, result: Temporary | None) -> bool:
    """Whether `x` is all of a temporary's memory, laid out as an elementwise `result` of it is."""
    if not (isinstance(x, Temporary) and result and (x.dtype, x.shape) == (result.dtype, result.shape)):
        return False
    return _layout(x.seen_as) == _layout(result.made_as) and math.prod(x.shape) == math.prod(x.made_as.shape)


def _layout(geometry: Geometry) -> list[int]:
    return [geometry.offset, *(stride for size, stride in zip(*geometry[:2], strict=True) if size > 1)]


def _same(x: Tensor) -> Tensor:
    return x


def _pool_before_relu(calls: list[Call]) -> list[Call]:
    """ReLU and max-pooling commute, so ReLU and its gradient can run on the pooled map, a quarter of the size."""
    readers, before, after = _readers(calls), {}, {}
    for relu in calls:
        if relu.kernel is not aten.relu.default or not _is_whole(relu.args[0], relu.results[0]):
            continue
        pool, *backward = readers[relu.result.name] or [relu]
        kernels = [call.kernel for call in backward]
        if pool.kernel is not aten.max_pool2d_with_indices.default or readers[relu.args[0].name][-1] is not relu:
            continue
        pooled = pool.result
        if any(pooled.name == getattr(leaf, "name", None) for call in readers[pooled.name] for leaf in call.changes):
            continue  # the gradient's mask is read from it
        if kernels == [aten.max_pool2d_with_indices_backward.default, aten.threshold_backward.default]:
            unpool, mask = backward
            if readers[unpool.result.name] != [mask] or not _is_whole(mask.args[0], mask.results[0]):
                continue
            masked = replace(pooled, name=f"{pooled.name}_masked")
            before[unpool] = Call(_masked_like, [unpool.args[0], pooled], results=[masked])
            unpool.args[0] = masked
            mask.kernel, mask.args = _same, mask.args[:1]
        elif kernels:
            continue
        relu.kernel = _same
        after[pool] = Call(Tensor.relu_, [pooled])
    return [call for middle in calls for call in (before.get(middle), middle, after.get(middle)) if call]


def _masked_like(gradient: Tensor, pooled: Tensor) -> Tensor:
    masked: Tensor = aten.threshold_backward.grad_input(gradient, pooled, 0, grad_input=torch.empty_like(pooled))
    return masked


def _products_into_sums(calls: list[Call]) -> list[Call]:
    """A weight's gradient that only joins its momentum is added there as it is made, which saves two passes."""
    readers, merged = _readers(calls), set()
    for position, product in enumerate(calls):
        if product.kernel not in ADDING_PRODUCTS:
            continue
        addition, *others = readers[product.result.name]
        if others or addition.kernel is not aten.add.out:
            continue
        term, total = addition.args
        if not _accumulates(term, total, addition.kwargs["out"]):
            continue
        if any(_touches(call, total) for call in calls[position : calls.index(addition, position)]):
            continue
        product.args.insert(0, total.as_strided(term.made_as.shape, term.made_as.strides))
        product.kernel, product.kwargs = ADDING_PRODUCTS[product.kernel], {"beta": addition.kwargs.get("alpha", 1)}
        product.results, product.changes = [None], [total]
        merged.add(addition)
    return [call for call in calls if call not in merged]


def _accumulates(term: object, total: object, out: object) -> bool:
    """Whether `term` is all of a temporary, and `total` a lasting tensor of its layout that also takes the sum."""
    if not (isinstance(term, Temporary) and isinstance(total, Tensor) and isinstance(out, Tensor)):
        return False
    like_total = replace(term, dtype=total.dtype, made_as=Geometry.of(total)._replace(offset=0))
    return total.is_set_to(out) and total.shape == term.shape and _is_whole(term, like_total)


def _touches(call: Call, lasting: Tensor) -> bool:
    storage = lasting.untyped_storage()
    return any(isinstance(leaf, Tensor) and leaf.untyped_storage() is storage for leaf in call.arguments)


def _in_place(calls: list[Call]) -> list[Call]:
    """Write over an argument that nothing reads again: it is still in the cache."""
    readers = _readers(calls)
    for call in calls:
        if call.kernel in IN_PLACE and _is_whole(first := call.args[0], call.results[0]):
            uses = sum(isinstance(leaf, Temporary) and leaf.name == first.name for leaf in call.arguments)
            if readers[first.name][-1] is call and uses == 1:
                call.kernel = IN_PLACE[call.kernel]
    return calls

"""Kernels that a CPU runs faster than those that were recorded, and that differ from them in rounding at most."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from normlab.training.replay import small_maps
from normlab.training.replay.products import fastest
from normlab.training.replay.recording import Call, Geometry, Temporary, aten

Kernel = Callable[..., Any]

PRODUCTS: dict[Kernel, Kernel] = {
    aten.mm.default: torch.mm,
    aten.bmm.default: torch.bmm,
    aten.addmm.default: torch.addmm,
    aten.addmm_.default: Tensor.addmm_,
    aten.baddbmm_.default: Tensor.baddbmm_,
}
# For each: its stand-in, the place of the input among its arguments, and that of the stride.
CONVOLUTIONS: dict[Kernel, tuple[Kernel, int, int]] = {
    aten.convolution.default: (small_maps.convolution, 0, 3),
    aten.convolution_backward.default: (small_maps.convolution_backward, 1, 4),
}
# NumPy's tanh is vectorized on every processor, but has one thread.
TANH: dict[Kernel, Kernel] = {
    aten.tanh.default: lambda x: _tanh(x, torch.empty_like(x)),
    Tensor.tanh_: lambda x: _tanh(x, x),
}


def faster_kernel(call: Call, read: set[str]) -> Kernel:
    """`read` names those of the call's results that a later one uses."""
    kernel, args = call.kernel, call.args
    if kernel in PRODUCTS:
        return fastest(PRODUCTS[kernel], args[0].dtype, *map(_geometry, args))
    if call.kwargs:
        return kernel
    if kernel in CONVOLUTIONS:
        stand_in, x, stride = CONVOLUTIONS[kernel]
        suits = small_maps.suits(_geometry(args[x]), _geometry(args[x + 1]), args[x].dtype, args[stride : stride + 6])
        return stand_in if suits and all(map(_has_channels_last, call.results)) else kernel
    if kernel in TANH and args[0].dtype == torch.float32 and torch.get_num_threads() == 1:
        return TANH[kernel]
    if kernel is aten.max_pool2d_with_indices_backward.default and _suits_unpooling(call):
        return _unpool
    if kernel is aten.max_pool2d_with_indices.default and read == {call.result.name} and _halves(call):
        return _halved
    return kernel


def _halves(pool: Call) -> bool:
    """Whether it takes 2 x 2 windows, side by side, from a whole map with the channels last."""
    usual = [[2, 2], [2, 2], [0, 0], [1, 1]]
    shape, strides, _ = _geometry(pool.args[0])
    is_usual = all(given == value for given, value in zip(pool.args[1:], usual, strict=False))
    return is_usual and len(shape) == 4 and shape[1] > 1 == strides[1] and shape[2] % 2 == shape[3] % 2 == 0


def _suits_unpooling(call: Call) -> bool:
    gradient, _, size, stride, padding, dilation, *_ = call.args
    windows_are_apart = stride in ([], size) and not any(padding) and set(dilation) == {1}
    # The result gets the gradient's layout, which torch tells from the strides only where no size is 1.
    shape, strides, _ = _geometry(gradient)
    has_channels_last = len(shape) == 4 and min(shape) > 1 and strides[0] > strides[2] > strides[3] > strides[1] == 1
    is_half = gradient.dtype == torch.bfloat16
    return is_half and windows_are_apart and has_channels_last and _has_channels_last(call.result)


def _geometry(tensor: Tensor | Temporary) -> Geometry:
    return tensor.seen_as if isinstance(tensor, Temporary) else Geometry.of(tensor)


def _has_channels_last(result: Temporary | None) -> bool:
    """Later calls see a result through the strides that were recorded."""
    return result is None or len(result.shape) == 1 or result.made_as.strides[1] == 1


def _tanh(x: Tensor, out: Tensor) -> Tensor:
    np.tanh(x.numpy(), out=out.numpy())
    return out


def _halved(x: Tensor, *settings: Any) -> tuple[Tensor, None]:
    """torch's kernel spends most of its time on the indices, which only a backward pass needs."""
    rows = torch.maximum(x[:, :, ::2], x[:, :, 1::2])
    pooled = torch.empty_like(rows[..., ::2], memory_format=torch.channels_last)
    return torch.maximum(rows[..., ::2], rows[..., 1::2], out=pooled), None


def _unpool(gradient: Tensor, x: Tensor, *settings: Any) -> Tensor:
    """Where windows do not overlap, no gradients add up, and so none has to be widened to float32."""
    unpooled: Tensor = aten.max_unpool2d(gradient, settings[-1], x.shape[2:])
    return unpooled

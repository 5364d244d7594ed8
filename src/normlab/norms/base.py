"""What a scheme can tell the network around it, and the arithmetic that several schemes share."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, Literal

import torch
from torch import Tensor, nn

from normlab.errors import Unsupported

Scheme = Callable[[int], nn.Module]
"""Makes a layer for (N, C, ...) input from the channel count. Any module will do; a `Norm` can declare more."""

GainInit = float | Literal["auto"]


class Norm(nn.Module):
    """The optional base class of a scheme. Subclasses write `normalize`, and override what differs."""

    cancels_bias = False  # a constant added to a channel of the input changes nothing
    replaces_activation = False  # the layer is its own nonlinearity
    uses_batch = False  # in training, a sample's output depends on the rest of its batch
    spans_devices = False  # and on the batches of the run's other devices
    fused = False  # the work is one library kernel
    squashes = False  # the layer bounds its input without rescaling it, so the input's own size matters
    stateless = True  # its Python does the same at every step, so that a recording of one step serves for all

    weight: nn.Parameter | None
    bias: nn.Parameter | None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """A class from outside normlab is stateless only if its own body says so."""
        super().__init_subclass__(**kwargs)
        if "stateless" not in vars(cls) and not cls.__module__.startswith("normlab."):
            cls.stateless = False

    def __init__(self, channels: int, *, affine: bool = True, gain_init: GainInit = "auto") -> None:
        super().__init__()
        self.channels, self.gain_init = channels, gain_init
        gain = 1.0 if gain_init == "auto" else float(gain_init)
        self.register_parameter("weight", nn.Parameter(torch.full((channels,), gain)) if affine else None)
        self.register_parameter("bias", nn.Parameter(torch.zeros(channels)) if affine else None)

    def forward(self, x: Tensor) -> Tensor:
        if self.training or not self.uses_batch:
            self.check(x.shape)
        if self.takes_half():
            return self.normalize(x)
        return self.normalize(x.to(torch.promote_types(x.dtype, torch.float32))).to(x.dtype)

    def normalize(self, x: Tensor) -> Tensor:
        """The output for (N, C, ...) input, which arrives in float32 or better unless `takes_half`."""
        raise NotImplementedError

    def takes_half(self) -> bool:
        """Whether `normalize` wants half-precision input as it is, and keeps its statistics in float32 by itself.

        Of torch's kernels, batch norm's gains from that. Group norm's is several times slower than the casts on a CPU.
        """
        return False

    def check(self, shape: Sequence[int]) -> None:
        """Raise `Unsupported` if training on input of this shape means nothing."""
        if self.uses_batch:
            require_batch(shape)

    def reparametrize(self, layer: nn.Module) -> None:
        """Change how the weight layer before this norm computes its weight. Called once, after initialization."""

    def inherit(self) -> None:
        """Take note that the network starts from trained weights."""

    def preserve_signal(self) -> None:
        """Take note that the network is deep, and will hardly learn if every layer starts by shrinking the signal."""

    def structure(self, shape: Sequence[int]) -> dict[str, Any]:
        """Equal for two layers that, from equal parameters, train alike on input of this shape. Empty for none."""
        return {"kind": type(self), **plain_attributes(self, without=("gain_init",))}

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in plain_attributes(self).items())


def set_progress(model: nn.Module, progress: float | Tensor) -> None:
    """Tell the layers that change over a run how much of it, from 0 to 1, has passed."""
    for module in model.modules():
        buffer = getattr(module, "progress", None)
        if isinstance(buffer, Tensor):
            buffer.copy_(torch.as_tensor(progress, dtype=buffer.dtype))


def plain_attributes(module: nn.Module, without: Sequence[str] = ()) -> dict[str, Any]:
    """A module's options, as far as it keeps them as public numbers, strings and tuples."""
    return {
        name: value
        for name, value in sorted(vars(module).items())
        if isinstance(value, int | float | str | tuple)
        and not name.startswith("_")
        and name not in ("training", *without)
    }


def values_per_channel(shape: Sequence[int]) -> int:
    return shape[0] * prod(shape[2:])


def require_batch(shape: Sequence[int]) -> None:
    if values_per_channel(shape) < 2:
        raise Unsupported("batch statistics need more than one value per channel, and a batch of 1 has one here")


def require_positions(scheme: str, shape: Sequence[int]) -> None:
    if prod(shape[2:]) < 2:
        found = "flat features" if len(shape) == 2 else "a map of one position"
        raise Unsupported(f"{scheme} needs more than one position per channel, and this model gives it {found}")


def position_axes(x: Tensor) -> tuple[int, ...]:
    return tuple(range(2, x.ndim))


def batch_axes(x: Tensor) -> tuple[int, ...]:
    return (0, *position_axes(x))


def per_channel(values: Tensor, x: Tensor) -> Tensor:
    """(C,) or (N, C) values, shaped to broadcast against `x`."""
    return values.view(*values.shape, *[1] * (x.ndim - 2)) if x.ndim > 2 else values


def scale_and_shift(x: Tensor, scale: Tensor | None, shift: Tensor | None) -> Tensor:
    """`x * scale + shift` with (C,) or (N, C) coefficients, either of which may be absent."""
    if scale is not None:
        x = x * per_channel(scale, x)
    return x if shift is None else x + per_channel(shift, x)


def times(values: Tensor, gain: Tensor | None) -> Tensor:
    """Gains are folded into small tensors where possible, which saves a pass over the input."""
    return values if gain is None else values * gain


def less(bias: Tensor | None, values: Tensor) -> Tensor:
    """`bias - values`, where an absent bias is 0."""
    return -values if bias is None else bias - values


def average(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """The mean. Unlike that of `Tensor.mean`, its backward pass divides only the small result."""
    return x.sum(axes) / prod(x.shape[axis] for axis in axes)


def moments(x: Tensor, axes: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """Mean and biased variance. Two passes are several times faster on a CPU than `torch.var_mean`."""
    mean = average(x, axes)
    # A constant center spares the backward pass two sweeps over the input. The last term keeps its derivatives exact.
    center = mean.detach()
    centered = x - center.view([1 if axis in axes else size for axis, size in enumerate(x.shape)])
    return mean, average(centered * centered, axes) - (mean - center).square()

"""Float32 matrix products through oneDNN. torch's own choice, MKL, runs at half that rate on AMD's AVX-512 cores."""

import math
from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor

from normlab.training.replay.recording import Geometry

Product = Callable[..., Tensor]  # such as `torch.bmm` or `torch.addmm`, whose last two operands are the factors

FEWEST_MULTIPLICATIONS = 2**18  # that repay the 10 microseconds in which oneDNN sets a product up


def fastest(product: Product, dtype: torch.dtype, *operands: Geometry) -> Product:
    """The product itself, or a faster one for such operands that differs from it in its rounding at most."""
    left, right = operands[-2:]
    if dtype != torch.float32 or math.prod(left.shape) * right.shape[-1] < FEWEST_MULTIPLICATIONS:
        return product
    operands = tuple(operand._replace(offset=0) for operand in operands)
    return partial(through_onednn, product) if _is_exact(product, operands, torch.get_num_threads()) else product


def through_onednn(product: Product, *operands: Tensor, **scales: float) -> Tensor:
    """torch hands oneDNN a float32 product only with leave to round its operands, which most processors decline."""
    settings = torch.backends.mkldnn.matmul  # type: ignore[attr-defined, unused-ignore]
    before = settings.fp32_precision
    settings.fp32_precision = "bf16"
    try:
        return product(*operands, **scales)
    finally:
        settings.fp32_precision = before


@cache
def _is_exact(product: Product, operands: tuple[Geometry, ...], threads: int) -> bool:
    """Whether the kernel that oneDNN picks for these operands and threads keeps all their bits. With AMX it may not."""
    delicate = 1 + 2**-11  # no shorter type holds this number, and float32 holds its square
    *bias, left, right = map(_zeros, operands)
    left[..., 0].fill_(delicate)
    right[..., 0, :].fill_(delicate)
    return bool((through_onednn(product, *bias, left, right) == delicate**2).all())


def _zeros(geometry: Geometry) -> Tensor:
    return torch.empty_strided(geometry.shape, geometry.strides, dtype=torch.float32, device="cpu").zero_()

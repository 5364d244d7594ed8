import pytest
import torch
from torch.nn import functional

from normlab.training.replay import cpu_kernels, products, small_maps
from normlab.training.replay.playback import replay_of
from normlab.training.replay.recording import Geometry, record
from normlab.training.replay.rewrites import rewrite

CPU = torch.device("cpu")


def draw(*shape, dtype=torch.float32):
    """Values that bfloat16 holds, with the second axis last in memory."""
    values = torch.randn(shape[0], *shape[2:], shape[1], generator=torch.Generator().manual_seed(sum(shape)))
    return values.movedim(-1, 1).bfloat16().to(dtype)


def kernels_of(step):
    return {call.kernel for call in rewrite(record(step), CPU)}


def replayed(layer, inputs):
    """The output and the gradients from a replay, and the kernels that it chose."""

    upstream = draw(*layer(*inputs).shape)

    def results(inputs):
        leaves = [x.detach().requires_grad_() for x in inputs]
        output = layer(*leaves)
        return [output.detach(), *torch.autograd.grad(output, leaves, upstream.to(output.dtype))]

    expected = results([x.double() for x in inputs])
    found = [torch.zeros_like(x) for x in expected]

    def step():
        for kept, result in zip(found, results(inputs), strict=True):
            kept[:, None].copy_(result[:, None])  # a view, which reads the result through its recorded strides

    replay, kernels = replay_of(step, CPU), kernels_of(step)
    for kept in found:
        kept.zero_()
    replay()
    return max(((a - b).norm() / b.norm()).item() for a, b in zip(found, expected, strict=True)), kernels


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-6), (torch.bfloat16, 5e-3)])
@pytest.mark.parametrize("sides", [(1, 1), (2, 2), (3, 4)])
def test_a_small_maps_convolution_is_torchs(dtype, tolerance, sides):
    inputs = [draw(3, 256, *sides, dtype=dtype), draw(512, 256, 3, 3, dtype=dtype), draw(1, 512, dtype=dtype)[0]]
    error, kernels = replayed(lambda *tensors: functional.conv2d(*tensors, padding=1), inputs)
    assert {small_maps.convolution, small_maps.convolution_backward} <= kernels
    assert error < tolerance


@pytest.mark.parametrize("options", [{"padding": 0}, {"padding": 1, "stride": 2}, {"padding": 2, "dilation": 2}])
def test_other_convolutions_keep_their_kernel(options):
    inputs = [draw(2, 256, 4, 4), draw(512, 256, 3, 3)]
    error, kernels = replayed(lambda *tensors: functional.conv2d(*tensors, **options), inputs)
    assert small_maps.convolution not in kernels
    assert error < 2e-6


@pytest.mark.parametrize("side", [2, 3, 7, 8])
@pytest.mark.parametrize(
    "window", [{"kernel_size": 2}, {"kernel_size": 2, "ceil_mode": True}, {"kernel_size": 2, "stride": 1}]
)
def test_pooling_in_bfloat16_has_torchs_gradient(side, window):
    error, _ = replayed(lambda x: functional.max_pool2d(x, **window), [draw(3, 5, side, side, dtype=torch.bfloat16)])
    assert error < 5e-3


@pytest.mark.parametrize(
    ("side", "window", "is_replaced"),
    [
        (6, {}, True),
        (2, {"stride": 2}, True),
        (7, {}, False),
        (6, {"stride": 1}, False),
        (6, {"padding": 1}, False),
        (6, {"dilation": 2}, False),
    ],
)
def test_pooling_without_a_backward_pass_is_torchs(side, window, is_replaced):
    x = draw(3, 5, side, side)
    x[0, 0, 0, 0] = torch.nan
    expected = functional.max_pool2d(x, 2, **window)
    found = torch.zeros_like(expected)

    def step():
        found[:, None].copy_(functional.max_pool2d(x, 2, **window)[:, None])

    assert (cpu_kernels._halved in kernels_of(step)) == is_replaced
    replay = replay_of(step, CPU)
    found.zero_()
    replay()
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("product", "shapes"), [(torch.mm, [(96, 200), (200, 64)]), (torch.bmm, [(5, 64, 70), (5, 70, 48)])]
)
def test_the_fastest_product_keeps_float32_and_torchs_settings(product, shapes):
    generator = torch.Generator().manual_seed(0)
    left, right = (torch.randn(shape, generator=generator) for shape in shapes)
    before = torch.backends.mkldnn.matmul.fp32_precision
    found = products.fastest(product, torch.float32, Geometry.of(left), Geometry.of(right))(left, right)
    expected = left.double() @ right.double()
    assert (found - expected).norm() < 1e-6 * expected.norm()
    assert torch.backends.mkldnn.matmul.fp32_precision == before


@pytest.mark.parametrize("short", [torch.bfloat16, torch.float16])
def test_a_processor_that_rounds_the_operands_keeps_torchs_product(short, monkeypatch):
    monkeypatch.setattr(products, "through_onednn", lambda product, *xs: product(*(x.to(short).float() for x in xs)))
    monkeypatch.setattr(products, "_is_exact", products._is_exact.__wrapped__)
    square = Geometry.of(torch.empty(128, 128))
    assert products.fastest(torch.mm, torch.float32, square, square) is torch.mm

"""Whole sweeps, side by side."""

import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import networks
from benchmarks.timing import Timing, spread, time_side
from benchmarks.transformers import CONTEXT
from benchmarks.workloads import Workload

HEADER = ["workload", "side", "µs per run-step", "fixed s", "score", "of peak", "normlab over it", "target"]


def compare(workloads: Sequence[Workload], data_dir: Path, device: str, repeats: int) -> Iterator[list[str]]:
    yield HEADER
    measured: dict[tuple[str, str, int], Timing] = {}  # a grid's float32 and bfloat16 rows share baselines

    def timed(side: str, workload: Workload, repeat: int) -> Timing:
        grid = replace(workload, name="", precision="auto", targets={})
        key = (side, repr(grid), repeat)
        if side == "normlab" or key not in measured:
            measured[key] = time_side(side, workload, data_dir, device)
        return measured[key]

    for workload in workloads:
        timings: dict[str, list[Timing]] = {side: [] for side in ("normlab", *workload.targets)}
        for repeat in range(repeats):  # in turns, so that a slow minute hits every side
            for side, found in timings.items():
                found.append(timed(side, workload, repeat))
        for side, found in timings.items():
            paces = [timing.step_seconds for timing in found]
            fixed = [timing.fixed_seconds for timing in found if timing.fixed_seconds is not None]
            ratios = [pace / ours.step_seconds for pace, ours in zip(paces, timings["normlab"], strict=True)]
            yield [
                workload.name if side == "normlab" else "",
                side,
                spread([pace * 1e6 for pace in paces], ",.0f"),
                f"{statistics.median(fixed):.1f}" if fixed else "",
                f"{found[0].score:.3f} nats" if workload.is_text else f"{found[0].score:.1%}",
                f"{step_flops(workload) / statistics.median(paces) / peak_flops(device):.0%}",
                "" if side == "normlab" else spread(ratios, ".2f"),
                f"{workload.targets.get(side) or ''}",
            ]


@cache
def peak_flops(device: str) -> float:
    """The machine's best rate for a large matrix product: float32 on all cores, or bfloat16 on a GPU."""
    size = 2048 if device == "cpu" else 8192
    matrix = torch.randn(size, size, device=device, dtype=torch.float32 if device == "cpu" else torch.bfloat16)
    products = [lambda: (matrix @ matrix)[0, 0].item()]
    if device == "cpu" and torch.backends.mkldnn.is_available():
        products.append(lambda: torch.nn.functional.linear(matrix.to_mkldnn(), matrix))
    seconds = []
    for product in products * 10:
        started = time.perf_counter()
        product()
        seconds.append(time.perf_counter() - started)
    return 2 * size**3 / min(seconds)


def step_flops(workload: Workload) -> int:
    if workload.is_text:
        batch = torch.zeros(workload.batch_size, CONTEXT, dtype=torch.int64)
    else:
        batch = torch.randn(workload.batch_size, *((3, 32, 32) if workload.data == "cifar10" else (1, 28, 28)))
    with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
        networks.build(workload, "none")(batch).sum().backward()
    return counter.get_total_flops()

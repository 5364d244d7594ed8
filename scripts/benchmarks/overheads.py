"""What a command costs apart from its steps."""

import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil

from benchmarks import python_calls
from benchmarks.timing import NORMLAB
from benchmarks.workloads import CNN, MLP, VGG

EVALUATIONS = ("recalibrated", "noise", "fgsm", "pgd", "shift", "stochastic", "folded")


def measure(data_dir: Path, device: str) -> Iterator[list[str]]:
    yield ["command", "seconds", "largest process, MB"]
    with tempfile.TemporaryDirectory() as scratch:

        def train(name: str, *overrides: str) -> list[str]:
            return ["train", *overrides, f"data_dir={data_dir}", f"device={device}", f"out={scratch}/{name}"]

        commands = {
            "`--help`": ["--help"],
            "`list`": ["list"],
            "a mistaken setting": train("none", "lr=-1"),
            "a mistaken option": train("none", "norm.eps=-1"),
            "planning 1,000 runs": train("none", *MLP.overrides(), "seed=range(84)", "dry_run=true"),
            "planning 10,000 runs": train("none", *MLP.overrides(), "seed=range(834)", "dry_run=true"),
            "the quickstart": train("quickstart", "experiment=quickstart"),
            "the quickstart, repeated": train("quickstart", "experiment=quickstart"),
            "its report, from nothing": ["report", f"{scratch}/quickstart", "--out", f"{scratch}/report"],
            "1,000 runs of 20 steps on the bundled digits": train(
                "many", *replace(MLP, data="mnist_sample", seeds=84).overrides(), "max_steps=20"
            ),
            "their report, from nothing": ["report", f"{scratch}/many", "--out", f"{scratch}/large-report"],
            "the MLP grid at 20 steps": train("short", *MLP.overrides(), "max_steps=20"),
            "VGG-11 at 2 steps": train("vgg", *VGG.overrides(), "max_steps=2"),
        }
        for probes in ("none", "standard", "full"):
            commands[f"the MLP grid, 2 epochs, `probes={probes}`"] = train(
                probes, *MLP.overrides(), "epochs=2", f"probes={probes}"
            )
        for probes in ("none", "standard", "full"):
            overrides = [*CNN.overrides(), "seed=0", "epochs=1", f"probes={probes}"]
            commands[f"the CNN grid, 1 seed and epoch, `probes={probes}`"] = train(f"cnn-{probes}", *overrides)
        for name in EVALUATIONS:
            commands[f"`evaluation={name}` on the quickstart"] = [
                "evaluate",
                f"{scratch}/quickstart",
                f"evaluation={name}",
            ]
        for label, arguments in commands.items():
            seconds, memory = _watch(arguments, expected_exit=2 if "mistaken" in label else 0)
            yield [label, _rounded(seconds), f"{memory / 1e6:,.0f}"]
        for label, seconds in python_calls.measure(Path(scratch), device):
            yield [label, _rounded(seconds), ""]


def _rounded(seconds: float) -> str:
    return f"{seconds:.2f}" if seconds < 3 else f"{seconds:.1f}"


def _watch(arguments: list[str], expected_exit: int) -> tuple[float, int]:
    started, peak = time.perf_counter(), 0
    command = [*NORMLAB, *arguments]
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while True:
        with suppress(psutil.TimeoutExpired):
            if process.wait(0.2) != expected_exit:
                raise RuntimeError(f"this failed: normlab {' '.join(arguments)}")
            return time.perf_counter() - started, peak
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, *(member.memory_info().rss for member in [process, *process.children()]))

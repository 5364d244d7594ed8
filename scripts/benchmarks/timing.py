"""The pace of each side. A baseline times its own loop, and normlab is timed as a whole command at two lengths."""

import csv
import math
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

from joblib import cpu_count

from benchmarks.workloads import Workload
from normlab.sweep.launch.worker import ALLOCATOR_SETTINGS

GPU_PROCESSES = 8
NORMLAB = [sys.executable, "-m", "normlab"]


@dataclass(frozen=True)
class Timing:
    step_seconds: float  # of wall time, per run and step
    score: float  # on validation, at the longer length, over the workload's `sample` of runs
    fixed_seconds: float | None = None


def time_side(side: str, workload: Workload, data_dir: Path, device: str) -> Timing:
    if side == "normlab":
        return _time_normlab(workload, data_dir, device)
    if side == "built-in":
        return _time_normlab(replace(workload, norms=("layer",)), data_dir, device)
    if side == "avx2":  # as MKL is on AMD's cores, so that normlab's products are no faster than the baselines'
        with mock.patch.dict(os.environ, ONEDNN_MAX_CPU_ISA="AVX2"):
            return _time_normlab(workload, data_dir, device)
    if side == "unpacked":
        return _time_normlab(workload, data_dir, device, "pack_size=1")
    processes = [1]
    if side not in ("tuned", "conventional") and len(workload.runs) > 1:
        processes = [min(cpu_count(), len(workload.runs))] if device == "cpu" else [1, GPU_PROCESSES]
    timings = [_time_baseline(side, workload, data_dir, device, count) for count in processes]
    return min(timings, key=lambda timing: timing.step_seconds)


def normlab(*arguments: str) -> float:
    """Run a command, and return its seconds."""
    return seconds_of([*NORMLAB, *arguments])


def seconds_of(command: Sequence[str]) -> float:
    started = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def report_table(out: str, name: str) -> list[dict[str, str]]:
    with Path(out, "report", f"{name}.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def spread(values: Sequence[float], style: str) -> str:
    """The median, with the range over repeats."""
    median = format(statistics.median(values), style)
    return f"{median} ({min(values):{style}} to {max(values):{style}})" if len(values) > 1 else median


def _time_normlab(workload: Workload, data_dir: Path, device: str, *overrides: str) -> Timing:
    """The slope between the two lengths is the cost of a step, and what is left is the fixed cost."""
    seconds = []
    for steps in workload.steps:
        with tempfile.TemporaryDirectory() as out:
            where = [f"device={device}", f"out={out}", f"data_dir={data_dir}"]
            seconds.append(normlab("train", *workload.overrides(), *overrides, f"max_steps={steps}", *where))
            rows = report_table(out, "runs")
    sampled = {(lr, seed) for _, lr, seed in workload.sample}
    column = "val_loss" if workload.is_text else "val_accuracy"
    scores = [float(row[column] or "nan") for row in rows if (float(row["lr"]), int(row["seed"])) in sampled]
    short, long = workload.steps
    pace = (seconds[1] - seconds[0]) / (long - short)
    return Timing(pace / len(workload.runs), statistics.fmean(scores), seconds[0] - pace * short)


def _time_baseline(side: str, workload: Workload, data_dir: Path, device: str, processes: int) -> Timing:
    """A process trains one run after another, so a sample of the grid that keeps all busy has the grid's pace."""
    runs = workload.sample * (math.lcm(len(workload.sample), processes) // len(workload.sample))
    # The tuned loops get the same allocator settings as normlab's workers.
    environment = os.environ | ({} if side == "conventional" else ALLOCATOR_SETTINGS)
    arguments = pickle.dumps((side, workload, runs, data_dir, device, processes))
    command = [sys.executable, "-m", "benchmarks.baseline"]
    done = subprocess.run(command, input=arguments, stdout=subprocess.PIPE, check=True, env=environment)
    step_seconds, score = map(float, done.stdout.split()[-2:])
    return Timing(step_seconds / processes, score)

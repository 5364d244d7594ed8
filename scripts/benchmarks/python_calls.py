"""The Python calls on a small and a large table, in a process that has imported torch."""

import io
import time
from collections.abc import Iterator
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np

import normlab

COLUMNS = 30


def measure(scratch: Path, device: str) -> Iterator[tuple[str, float]]:
    for rows in (3_000, 1_000_000):
        x = np.random.default_rng(0).normal(size=(rows, COLUMNS)).astype(np.float32)
        where = {"device": device, "data_dir": scratch, "out": scratch / f"python-{rows}"}
        train = partial(normlab.train, data=(x, x[:, 0] * x[:, 1]), norm=["batch", "layer"], seed=range(3), **where)
        for label in (f"`normlab.train`: a regression on {rows:,} rows, 6 runs of 500 steps", "the same call again"):
            started = time.perf_counter()
            with redirect_stdout(io.StringIO()):
                results = train(max_steps=500)
            yield label, time.perf_counter() - started
        started = time.perf_counter()
        normlab.predict(results.best, x)
        yield "`normlab.predict` on those rows", time.perf_counter() - started

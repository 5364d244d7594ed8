"""The *tuned* and *expert* baselines: a plain loop over tensors in memory, with no logging."""

import math
import time
from collections.abc import Iterator
from functools import cache
from itertools import count
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks import networks
from benchmarks.transformers import CONTEXT
from benchmarks.workloads import Workload
from normlab.data.builtin import CIFAR10, MNIST
from normlab.data.dataset import Dataset
from normlab.data.text import load_shakespeare

BLACK = -1.9  # after standardizing, near enough in each of CIFAR's channels
SOURCES = {"mnist": MNIST, "cifar10": CIFAR10}
UNTIMED_STEPS = 3  # they compile the model, and set the libraries' kernels up


class Trained(NamedTuple):
    step_seconds: float
    score: float  # on validation: the accuracy, or the loss for text


@cache
def read_dataset(data_dir: Path, name: str) -> Dataset:
    """normlab's split, so that the scores compare."""
    if name == "shakespeare":
        return load_shakespeare(data_dir, context=CONTEXT, val_size="auto", train_size=None)
    options = {"train_size": None, "scaling": "standardize", "augment": False, "labels_per_batch": None}
    return SOURCES[name].load(data_dir, val_size="auto", **options)


@cache
def load(data_dir: Path, name: str, device: str) -> list[tuple[Tensor, Tensor]]:
    """Training and validation data. Images are standardized once, and lie channels last."""
    dataset = read_dataset(data_dir, name)
    if dataset.is_text:
        return [
            (torch.from_numpy(split.x).to(device).long(), torch.from_numpy(split.y).to(device).long())
            for split in (dataset.train, dataset.val)
        ]
    offset, factor = (
        torch.tensor(array, device=device).float() for array in (dataset.scaling.offset, dataset.scaling.factor)
    )
    return [
        (torch.from_numpy(split.x).to(device).float().sub_(offset).mul_(factor), torch.from_numpy(split.y).to(device))
        for split in (dataset.train, dataset.val)
    ]


def crop_and_flip(x: Tensor) -> Tensor:
    images, size = len(x), x.shape[1]
    padded = functional.pad(x, (0, 0, 4, 4, 4, 4), value=BLACK)
    windows = padded.flatten(2).unfold(1, size, 1).unfold(2, size * 3, 3)
    top, left = torch.randint(9, (2, images), device=x.device)
    x = windows[torch.arange(images, device=x.device), top, left].view(x.shape)
    # The batch is already shuffled, so mirroring its first half is a random flip.
    x[: images // 2] = x[: images // 2].flip(2)
    return x


def make_optimizer(workload: Workload, model: nn.Module, lr: float, *, fused: bool) -> torch.optim.Optimizer:
    if workload.optimizer == "sgd":
        return torch.optim.SGD(model.parameters(), lr, momentum=0.9, fused=fused)
    if workload.optimizer == "rmsprop":
        return torch.optim.RMSprop(model.parameters(), lr, foreach=fused)
    adam = torch.optim.Adam if workload.optimizer == "adam" else torch.optim.AdamW
    return adam(model.parameters(), lr, weight_decay=0, fused=fused)


def batches(workload: Workload, x: Tensor, y: Tensor, layout: torch.memory_format) -> Iterator[tuple[Tensor, Tensor]]:
    size = workload.batch_size
    for _ in count():
        for indices in torch.randperm(len(x), device=x.device)[: len(x) // size * size].view(-1, size):
            batch = x.index_select(0, indices)
            if workload.data == "cifar10":
                batch = crop_and_flip(batch).movedim(-1, 1).contiguous(memory_format=layout)
            elif workload.data == "mnist":
                batch = batch.movedim(-1, 1)
            yield batch, y.index_select(0, indices).flatten()


def share_of_rate(step: int, steps: int, warmup: float) -> float:
    rising = round(warmup * steps)
    return (step + 1) / rising if step < rising else (1 + math.cos(math.pi * (step - rising) / (steps - rising))) / 2


def train(side: str, workload: Workload, data_dir: Path, device: str, run: tuple[str, float, int]) -> Trained:
    norm, lr, seed = run
    steps = workload.steps[-1]
    torch.manual_seed(seed)
    torch.set_flush_denormal(True)
    torch.backends.cudnn.benchmark = True
    (x, y), (val_x, val_y) = load(data_dir, workload.data, device)
    # At small batches the wide layers of VGG are faster in the ordinary layout.
    wide_and_small = workload.model.startswith("vgg") and workload.batch_size < 16
    layout = torch.contiguous_format if wide_and_small else torch.channels_last
    model = networks.build(workload, norm).to(device, memory_format=layout)
    optimizer = make_optimizer(workload, model, lr, fused=True)
    autocast = torch.autocast(device, torch.bfloat16, enabled=device == "cuda" or side in ("autocast", "compiled"))
    forward = torch.compile(model) if side == "compiled" else model
    weights = list(model.parameters())

    for step, (batch, targets) in zip(range(steps), batches(workload, x, y, layout), strict=False):
        if step == UNTIMED_STEPS:
            started = _time_when_done(device)
        with autocast:
            loss = functional.cross_entropy(forward(batch), targets)
        optimizer.zero_grad()
        loss.backward()
        if workload.model == "lstm" or workload.is_transformer:
            nn.utils.clip_grad_norm_(weights, 1.0, foreach=True)
        optimizer.param_groups[0]["lr"] = lr * share_of_rate(step, steps, 0.05 if workload.is_transformer else 0)
        optimizer.step()
    step_seconds = (_time_when_done(device) - started) / (steps - UNTIMED_STEPS)

    inputs = val_x if workload.is_text else val_x.movedim(-1, 1)
    with torch.inference_mode(), autocast:
        logits = torch.cat([model.eval()(batch) for batch in inputs.split(250)]).float()
    if workload.is_text:
        return Trained(step_seconds, functional.cross_entropy(logits, val_y.flatten()).item())
    return Trained(step_seconds, (logits.argmax(1) == val_y).float().mean().item())


def _time_when_done(device: str) -> float:
    if device == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()

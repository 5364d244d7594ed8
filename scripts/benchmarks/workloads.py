"""What is timed. Each workload is one grid, which normlab and the baselines train alike."""

from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path

OWN_CODE = Path(__file__).parent / "own"


@dataclass(frozen=True)
class Workload:
    name: str
    data: str
    model: str
    width: int
    norms: tuple[str, ...]
    rates: tuple[float, ...]
    seeds: int
    batch_size: int
    steps: tuple[int, ...]  # a sweep's two lengths have as many validations, so their difference is training alone
    optimizer: str = "sgd"
    dropout: float = 0.0
    depth: int = 4  # of a transformer
    precision: str = "auto"  # normlab's; a baseline's follows from its name
    eval_points: int = 20
    targets: dict[str, float | None] = field(default_factory=dict)  # each baseline, and the speed-up wanted over it

    @property
    def runs(self) -> list[tuple[str, float, int]]:
        return list(product(self.norms, self.rates, range(self.seeds)))

    @property
    def sample(self) -> list[tuple[str, float, int]]:
        """The runs that a baseline trains: each scheme at the middle rate, with up to two seeds."""
        return list(product(self.norms, [self.rates[len(self.rates) // 2]], range(min(self.seeds, 2))))

    @property
    def is_text(self) -> bool:
        return self.data == "shakespeare"

    @property
    def is_transformer(self) -> bool:
        return self.model in ("gpt", "vit")

    @property
    def groups(self) -> int:
        return 4 if self.width % 4 == 0 else 1

    def question(self) -> list[str]:
        """normlab's arguments, but for the rates and seeds."""
        return [
            *([f"--config-dir={OWN_CODE}"] if "own_layer" in self.norms else []),
            f"data={self.data}",
            f"model={self.model}",
            f"model.width={self.width}",
            *([f"model.depth={self.depth}"] if self.is_transformer else []),
            f"norm={','.join(self.norms)}",
            *([f"norm.groups={self.groups}"] if "group" in self.norms else []),
            f"batch_size={self.batch_size}",
            f"optimizer={self.optimizer}",
            f"dropout={self.dropout}",
            f"precision={self.precision}",
            f"eval_points={self.eval_points}",
        ]

    def overrides(self) -> list[str]:
        return [*self.question(), f"lr={','.join(map(str, self.rates))}", f"seed=range({self.seeds})"]


FOUR_NORMS = ("none", "batch", "layer", "group")
THREE_NORMS = ("none", "batch", "layer")
MLP = Workload("mlp", "mnist", "mlp", 100, FOUR_NORMS, (0.01, 0.03, 0.1), 5, 64, (100, 1700))
CNN = Workload("cnn", "cifar10", "cnn", 16, ("batch", "group"), (0.01, 0.03), 2, 64, (20, 420))
VGG = Workload("vgg11", "cifar10", "vgg11", 64, ("batch",), (0.01,), 2, 64, (4, 84), eval_points=2)
LSTM = Workload("lstm", "mnist", "lstm", 100, ("batch",), (0.01, 0.03, 0.1), 3, 64, (20, 320))
GPT = Workload("gpt", "shakespeare", "gpt", 128, ("layer",), (0.001,), 2, 12, (20, 340), "adamw")
VIT = Workload("vit", "mnist", "vit", 64, ("layer",), (0.002,), 2, 64, (20, 260), "adamw")

HEADLINE = {
    "cpu": [
        replace(MLP, targets={"expert": 2.4, "avx2": None}),
        replace(
            MLP, name="mlp-batch-8", batch_size=8, rates=(0.001, 0.003, 0.01), steps=(100, 4100), targets={"expert": 4}
        ),
        replace(MLP, name="own-norm", norms=("own_layer",), seeds=6, steps=(100, 4100), targets={"built-in": 0.8}),
        replace(CNN, targets={"expert": 1.25}),
        replace(CNN, name="cnn-bf16", precision="bf16", targets={"expert": 1.5, "autocast": 1}),
        replace(VGG, name="vgg11-bf16", precision="bf16", targets={"expert": 2, "autocast": 1}),
        replace(GPT, targets={"expert": 1.5, "avx2": None}),
        replace(GPT, name="gpt-bf16", precision="bf16", targets={"autocast": 2, "compiled": 1.6}),
        replace(VIT, targets={"expert": 1.5}),
    ],
    "cuda": [
        replace(MLP, steps=(100, 2100), targets={"expert": 5}),
        replace(MLP, name="mlp-adam", optimizer="adam", rates=(3e-4, 1e-3, 3e-3), targets={"expert": 5}),
        replace(CNN, seeds=3, steps=(100, 2100), targets={"expert": 2}),
        # A pack's convolutions are grouped, and CUDA's group norm changes their layout. Either may lose to lone runs.
        replace(CNN, name="cnn-batch", norms=("batch",), seeds=6, steps=(100, 2100), targets={"unpacked": 1}),
        replace(CNN, name="cnn-group", norms=("group",), seeds=6, steps=(100, 2100), targets={"unpacked": 1}),
        replace(GPT, rates=(0.0005, 0.001, 0.002), seeds=4, steps=(100, 2100), targets={"expert": 3}),
        replace(VGG, name="vgg16", model="vgg16", steps=(100, 1100), targets={"expert": 1}),
    ],
}

# A run of 200 steps validates twice, which is still more often per step than at the default length.
VERDICTS = [
    replace(MLP, name="verdict-mlp", norms=THREE_NORMS, steps=(1700,), targets={"expert": 4}),
    replace(CNN, name="verdict-cnn", norms=THREE_NORMS, steps=(200,), eval_points=2, targets={"expert": 2}),
    replace(
        GPT,
        name="verdict-gpt",
        width=64,
        depth=2,
        norms=("none", "layer", "dynamic_tanh"),
        steps=(200,),
        eval_points=2,
        targets={"expert": 3},
    ),
]

_SMALL = replace(MLP, norms=("batch", "layer"), rates=(0.01, 0.03), seeds=3, targets={"expert": 0.9})
WIDE = [
    replace(MLP, name="mlp-lightning", targets={"tuned": 3, "conventional": 25}),
    replace(
        CNN, name="cnn-batch-4", batch_size=4, rates=(0.001, 0.003), seeds=3, steps=(100, 2600), targets={"expert": 2}
    ),
    replace(VGG, targets={"expert": 1}),
    replace(LSTM, targets={"expert": 2}),
    # Nothing was tuned on the shapes from here on.
    replace(_SMALL, name="width-37", width=37, steps=(100, 5100)),
    replace(_SMALL, name="width-512", width=512, steps=(50, 450)),
    replace(_SMALL, name="batch-2", batch_size=2, rates=(0.0003, 0.001), steps=(100, 5100)),
    replace(_SMALL, name="batch-1024", batch_size=1024, steps=(20, 270)),
    replace(_SMALL, name="adam", optimizer="adam", rates=(0.001, 0.003), steps=(100, 2100)),
    replace(
        _SMALL, name="adamw-512", optimizer="adamw", rates=(0.001, 0.003), width=512, batch_size=16, steps=(50, 650)
    ),
    replace(_SMALL, name="rmsprop", optimizer="rmsprop", rates=(0.001, 0.003), steps=(100, 2100)),
    replace(_SMALL, name="dropout", dropout=0.3, steps=(100, 2100)),
    replace(_SMALL, name="one-mlp", norms=("batch",), rates=(0.03,), seeds=1, steps=(100, 10100)),
    replace(CNN, name="one-cnn", norms=("batch",), rates=(0.03,), seeds=1, steps=(40, 840), targets={"expert": 0.9}),
    replace(
        CNN,
        name="cnn-37",
        width=37,
        norms=("batch", "layer"),
        seeds=1,
        batch_size=16,
        steps=(40, 1540),
        targets={"expert": 0.9},
    ),
    replace(VGG, name="vgg11-batch-4", batch_size=4, rates=(0.001,), steps=(20, 320), targets={"expert": 0.9}),
    replace(GPT, name="gpt-36", width=36, depth=3, batch_size=5, seeds=6, steps=(20, 1020), targets={"expert": 0.9}),
]

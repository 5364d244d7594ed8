"""The written tables against pandas, SciPy, statsmodels and scikit-learn, starting from `runs.csv`."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

from normlab.report.build import build_report
from normlab.store.records import Cost, Curves
from tests.report.synthetic import chapters_of, write_run, write_sweep


def table(out, name):
    return next(each for each in chapters_of(out)[0].tables if each.name == name)


def test_the_tables_equal_an_independent_computation(tmp_path, drawn):
    write_sweep(tmp_path, norm=["none", "batch", "layer"], batch_size=[4, 64], lr=[0.05, 0.1, 1.0], seed=range(4))
    write_run(tmp_path, seed=9, status="failed")
    out = build_report([tmp_path], tmp_path / "report").page.parent
    runs = pd.read_csv(out / "runs.csv").query("status != 'failed'")
    runs = runs.fillna(dict.fromkeys(("val_accuracy", "test_accuracy"), runs.chance_accuracy) | {"test_loss": 2.3})

    keys = ["norm", "batch_size", "lr"]
    cells, summary = runs.groupby(keys), pd.read_csv(out / "summary.csv").set_index(keys).sort_index()
    for score in ("val_accuracy", "test_accuracy", "test_loss"):
        for figure, values in {"mean": cells[score].mean(), "std": cells[score].std()}.items():
            np.testing.assert_allclose(summary[f"{score}_{figure}"], values, atol=1e-12)
        over_seeds_alone = (cells[score].mean() - cells[score].sem() * stats.norm.ppf(0.975)).clip(lower=0)
        assert (summary[f"{score}_low"] <= over_seeds_alone + 1e-12).all()
    assert summary[["seeds", "diverged", "failed"]].sum().tolist() == [72, 8, 1]

    best = cells.val_accuracy.mean().round(9).groupby(["norm", "batch_size"]).idxmax()
    scores = {
        (f"batch_size={size}", norm): cells.get_group(key).sort_values("seed").test_accuracy.to_numpy()
        for (norm, size), key in best.items()
    }
    ranking = pd.read_csv(out / "tables/ranking.csv")
    assert len(ranking) == 6
    for row in ranking.itertuples():
        accuracy = scores[row.setting, row.contender]
        assert row.accuracy == pytest.approx(accuracy.mean())
        # The samples' share of the interval is about that of one binomial proportion.
        binomial = stats.norm.ppf(0.975) * np.sqrt(accuracy.mean() * (1 - accuracy.mean()) / 1000)
        assert row.accuracy - row.accuracy_low == pytest.approx(binomial, rel=0.3)
        assert f"{100 * row.accuracy:.2f} ({100 * row.accuracy_low:.2f} to " in (out / "summary.md").read_text()
    pairs = pd.read_csv(out / "tables/pairs.csv")
    expected = [(scores[p.setting, p.first] - scores[p.setting, p.second]).mean() for p in pairs.itertuples()]
    np.testing.assert_allclose(pairs.lead, expected)


def test_class_metrics_equal_scikit_learns(tmp_path):
    random = np.random.default_rng(0)
    true = random.integers(9, size=(2, 300))  # class 9 never occurs, and class 0 is never predicted
    predicted = np.where(random.random(true.shape) < 0.7, true, random.integers(10, size=true.shape)).clip(min=1)
    for seed in range(2):
        folder = write_run(tmp_path, seed=seed)
        counts = [
            (*pair, count)
            for pair, count in Counter(zip(true[seed].tolist(), predicted[seed].tolist(), strict=True)).items()
        ]
        folder.write_result(folder.read_result().model_copy(update={"confusion": counts}))
    rows = pd.DataFrame(table(tmp_path, "classes").rows)
    expected = precision_recall_fscore_support(true.ravel(), predicted.ravel(), labels=range(10), zero_division=0)
    np.testing.assert_allclose(rows[["precision", "recall", "f1"]].T, expected[:3])
    cells = chapters_of(tmp_path)[0].confusion.views[0].panels[0].cells
    assert cells == confusion_matrix(true.ravel(), predicted.ravel()).tolist()


def test_time_to_the_target_uses_the_lone_models_step(tmp_path):
    climbs = {"none": ([0.5, 0.8, 0.89, 0.905], 1e-3), "batch": ([0.9, 0.95, 0.95, 0.95], 2e-3), "rms": ([0.5] * 4, 1)}
    for norm, (accuracies, seconds) in climbs.items():
        folder = write_run(tmp_path, norm=norm)
        ones = [1.0] * 4
        curves = Curves({"step": [10, 20, 30, 40], "lr": ones, "train_loss": ones, "val_accuracy": accuracies})
        folder.write_curves(curves)
        cost = Cost(step_seconds=seconds, memory_bytes=1)
        folder.write_result(folder.read_result().model_copy(update={"cost": cost}))
    rows = pd.DataFrame(table(tmp_path, "speed").rows).set_index("contender")
    columns = ["target", "steps", "steps_speedup", "seconds", "seconds_speedup"]
    assert rows.loc["batch", columns].tolist() == pytest.approx([0.89, 10, 3, 0.02, 1.5])
    assert rows.loc["rms", "reached"] == "0 of 1"
    assert np.isnan(rows.loc["rms", "steps"])


def test_the_rates_within_a_point_of_the_best(tmp_path):
    """The sensitivity is over the four shared rates, whose losses exceed the best by 0.21, 0.03, 0 and 0.015."""
    for lr, accuracy in {0.001: 0.9, 0.01: 0.96, 0.1: 0.97, 0.3: 0.965}.items():
        write_sweep(tmp_path, norm=["batch", "layer"], lr=lr, accuracy=accuracy)
    write_run(tmp_path, lr=1.0, status="diverged")
    assert table(tmp_path, "rates").texts()[0] == ["batch", "0.1", "0.01 to 0.3", "30", "3 of 5", "1", "0.064"]


def test_cost_shows_fused_kernels_and_the_batch_that_the_norm_saw(tmp_path):
    write_sweep(tmp_path, norm=["batch", "switchable"], batch_size=8)
    rows = {row["contender"]: (row["fused"], row["norm_batch"]) for row in table(tmp_path, "cost").rows}
    assert rows == {"batch": ("yes", 8), "switchable": ("no", None)}


@pytest.mark.parametrize(("schemes", "shape"), [(2, (3, 3)), (9, (9, 4))])
def test_the_overview_puts_the_fewer_across_the_top(tmp_path, schemes, shape):
    write_sweep(tmp_path, norm=[f"scheme{index}" for index in range(schemes)], batch_size=[2, 4, 8])
    assert np.shape(chapters_of(tmp_path)[0].overview.texts()) == shape


def test_a_best_rate_is_at_the_edge_only_if_it_was_tuned_and_learnt_something(tmp_path):
    for lr, accuracy in {0.01: 0.8, 0.1: 0.9}.items():
        for norm in ("group", "layer"):
            write_run(tmp_path, norm=norm, lr=lr, accuracy=accuracy, network="one group")
        write_run(tmp_path, norm="none", lr=lr, accuracy=0.1)
    rows = chapters_of(tmp_path)[0].answer.findings[0].table.rows
    assert {row["contender"]: row["lr"] for row in rows} == {"group": "0.1 (edge)", "layer": "0.1", "none": "all fail"}

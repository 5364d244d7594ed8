"""Which runs are pooled, and who is compared with whom."""

import pytest

from tests.analysis.helpers import AHEAD, BEHIND, notes, verdict
from tests.report.synthetic import DIGITS, chapters_of, write_run, write_scores, write_sweep


def layout(out, **options):
    """The contenders of each setting of each section."""
    return {
        (chapter.section.title, comparison.label): sorted(each.name for each in comparison.contenders)
        for chapter in chapters_of(out, **options)
        for comparison in chapter.section.comparisons
    }


def test_the_combinations_of_several_keys_are_the_contenders(tmp_path):
    write_sweep(tmp_path, norm=["layer", "rms"], model__norm_at=["pre", "post"])
    expected = ["layer, post", "layer, pre", "rms, post", "rms, pre"]
    assert layout(tmp_path, compare="norm,model.norm_at") == {("mlp on digits", ""): expected}


def test_revisions_keep_runs_apart_only_where_the_settings_are_the_same(tmp_path):
    write_scores(tmp_path, AHEAD, norm="batch")
    write_scores(tmp_path, BEHIND, norm="layer", revisions={"model.swap": 2})
    assert layout(tmp_path) == {("mlp on digits", ""): ["batch", "layer"]}
    write_run(tmp_path, norm="layer", seed=7, accuracy=0.1)
    assert layout(tmp_path) == {("mlp on digits", ""): ["batch", "layer (revision=1)", "layer (revision=2)"]}
    write_run(tmp_path, norm="rms", revisions={"data.split": 2})
    assert len(chapters_of(tmp_path)) == 2


def test_the_same_network_is_named_and_never_tested_against_itself(tmp_path):
    write_scores(tmp_path, AHEAD, norm="group", network="one group")
    write_scores(tmp_path, AHEAD, norm="layer", network="one group")
    assert "are the same network" in verdict(tmp_path).sentence
    write_scores(tmp_path, BEHIND, norm="batch")
    (chapter,) = chapters_of(tmp_path)
    assert [row["place"] for row in chapter.answer.findings[0].table.rows] == [
        "winner",
        "same network as group",
        "behind",
    ]


def test_settings_that_give_the_same_networks_are_named(tmp_path):
    write_sweep(tmp_path, norm=["batch", "layer"], placement=["norm_act_drop", "norm_drop_act"])
    assert "same networks" in notes(tmp_path)


def test_options_make_contenders_only_of_the_schemes_that_have_them(tmp_path):
    write_run(tmp_path, norm="batch", norm__eps=1e-5)
    write_sweep(tmp_path, norm="group", norm__groups=[2, 4], norm__eps=1e-3)
    assert layout(tmp_path) == {("mlp on digits", ""): ["batch", "group (groups=2)", "group (groups=4)"]}


def test_any_factor_can_be_compared_and_any_tuned(tmp_path):
    write_sweep(tmp_path, norm=["batch", "layer"], dropout=[0.0, 0.5], weight_decay=[0.0, 0.1], lr=[0.01, 0.1])
    assert layout(tmp_path, compare="dropout", tune=["lr", "weight_decay"]) == {
        ("mlp on digits", f"norm={norm}"): ["dropout=0", "dropout=0.5"] for norm in ("batch", "layer")
    }


@pytest.mark.parametrize(
    ("factors", "contenders"),
    [
        ({"activation": ["relu", "tanh"], "lr": [0.01, 0.1]}, ["relu", "tanh"]),
        ({"lr": [0.01, 0.1]}, ["lr=0.01", "lr=0.1"]),
        ({"init__scale": [1, 2]}, ["init.scale=1", "init.scale=2"]),
    ],
)
def test_what_was_swept_is_compared_when_the_norm_was_not(tmp_path, factors, contenders):
    write_sweep(tmp_path, **factors)
    assert layout(tmp_path) == {("mlp on digits", ""): contenders}


def test_models_compete_when_nothing_else_was_swept(tmp_path):
    write_sweep(tmp_path, model=["mlp", "cnn"], lr=[0.01, 0.1])
    assert layout(tmp_path) == {("digits", ""): ["cnn", "mlp"]}


@pytest.mark.parametrize("tune", [["lr"], []])
def test_a_default_rate_that_follows_the_optimizer_is_no_factor(tmp_path, tune):
    write_run(tmp_path, optimizer="sgd", lr=0.03)
    write_run(tmp_path, optimizer="adam", lr=0.001)
    assert layout(tmp_path, tune=tune) == {("mlp on digits", ""): ["adam", "sgd"]}
    assert [figure.name for figure in chapters_of(tmp_path)[0].figures if "lr" in figure.name] == []


@pytest.mark.parametrize(
    "difference",
    [
        {"precision": "bf16"},
        {"data": DIGITS.model_copy(update={"fingerprint": "other"})},
        {"sources": {"norm": "edited"}},
        {"model__width": 50},
        {"epochs": None, "max_steps": 350},
        {"init_from": "runs/pretrained", "sources": {"init_from": "w", "init_from_settings": "s"}},
    ],
)
def test_runs_that_differ_are_never_pooled(tmp_path, difference):
    write_run(tmp_path, seed=0)
    write_run(tmp_path, seed=1, **difference)
    assert [len(cell.runs) for chapter in chapters_of(tmp_path) for cell in chapter.section.cells] == [1, 1]
    assert sum(map(len, layout(tmp_path).values())) == 2


def test_seeds_pool_across_data_paths_and_their_own_pretrained_weights(tmp_path):
    for norm in ("batch", "group"):
        for seed in range(3):
            sources = {"init_from": f"{norm}{seed}", "init_from_settings": norm}
            write_run(
                tmp_path, norm=norm, seed=seed, init_from=f"a/{seed}", sources=sources, data__path=f"{seed}/d.npz"
            )
    assert layout(tmp_path) == {("mlp on d.npz", ""): ["batch", "group"]}
    assert verdict(tmp_path).comparison.leader.seeds == 3


def test_one_seed_from_two_starting_points_is_not_two_seeds(tmp_path):
    for weights in "ab":
        write_run(tmp_path, init_from=weights, sources={"init_from": weights, "init_from_settings": "same"})
    assert [len(cell.runs) for cell in chapters_of(tmp_path)[0].section.cells] == [1, 1]

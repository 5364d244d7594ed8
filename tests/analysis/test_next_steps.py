"""The command that a report suggests."""

import shlex

import pytest

from tests.analysis.helpers import AHEAD, CLOSE, notes
from tests.report.synthetic import chapters_of, write_run, write_scores, write_sweep


def commands(out, **options):
    return [shlex.split(note.command)[1:] for note in chapters_of(out, **options)[0].answer.notes if note.command]


@pytest.mark.parametrize(
    ("factors", "doubt"),
    [
        ({"lr": [0.001, 0.01]}, "at the edge"),
        ({"lr": [0.3, 0.9]}, "at the edge"),
        ({"lr": [0.01, 0.1, 1.0]}, "is coarse"),
    ],
)
def test_a_best_rate_at_the_edge_or_on_a_coarse_grid_is_doubted(tmp_path, factors, doubt):
    write_sweep(tmp_path, norm=["batch", "layer"], **factors)
    assert doubt in notes(tmp_path)
    assert commands(tmp_path) == [["compare", "data=digits"]]


@pytest.mark.parametrize(
    ("command", "options", "expected"),
    [
        (
            "train norm=batch,layer out=x lr=0.1 seed=0 --config-dir d",
            {},
            "compare norm=batch,layer out=x --config-dir d",
        ),
        ("train experiment=mine", {}, "compare experiment=mine lr=search seed=auto max_seeds=20"),
        ("train norm=batch,layer", {"metric": "loss"}, "compare norm=batch,layer metric=loss"),
        ("compare lr=0.1 seed=0", {}, "compare lr=0.1"),
    ],
)
def test_the_next_step_keeps_the_users_overrides(tmp_path, command, options, expected):
    write_sweep(tmp_path, norm=["batch", "layer"], command=tuple(command.split()))
    assert commands(tmp_path, **options) == [expected.split()]


def test_the_next_step_takes_in_a_contender_of_another_command(tmp_path):
    write_sweep(tmp_path, norm=["batch", "layer"], command=("train", "norm=batch,layer"))
    write_run(tmp_path, norm="rms", accuracy=0.5, command=("train", "norm=rms"))
    assert commands(tmp_path) == [["compare", "norm=batch,layer,rms"]]


def test_the_next_step_overrules_an_experiments_own_limit_on_seeds(tmp_path):
    for norm, scores in {"batch": AHEAD, "layer": CLOSE}.items():
        write_scores(tmp_path, scores, norm=norm, command=("compare", "experiment=mine"))
    ((*_, limit),) = commands(tmp_path)
    assert int(limit.removeprefix("max_seeds=")) > len(AHEAD)


def test_seeds_that_start_from_weights_of_their_own_are_named_in_the_next_step(tmp_path):
    for norm in ("batch", "layer"):
        for seed in range(2):
            start = {"init_from": f"a/{seed}", "sources": {"init_from": str(seed), "init_from_settings": "same"}}
            write_run(tmp_path, norm=norm, seed=seed, command=("train", "experiment=mine"), **start)
    assert commands(tmp_path) == [["compare", "experiment=mine", "lr=search", "seed=range(5)"]]

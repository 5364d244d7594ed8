"""What a verdict says, and the notes beside it."""

import pandas as pd
import pytest

from normlab.report.build import build_report
from tests.analysis.helpers import AHEAD, BEHIND, CLOSE, notes, verdict
from tests.report.synthetic import DIGITS, chapters_of, write_run, write_scores, write_sweep


def places(out, **options):
    return {row["contender"]: row["place"] for row in chapters_of(out, **options)[0].answer.findings[0].table.rows}


def test_a_winner_is_named_with_its_lead_and_a_recommendation(tmp_path):
    write_scores(tmp_path, AHEAD, norm="batch")
    write_scores(tmp_path, BEHIND, norm="layer")
    sentence = verdict(tmp_path).sentence
    assert sentence.startswith("batch wins with 97.20% test accuracy, 7.00 points ahead of layer (")
    assert sentence.endswith("over 5 seeds). The trivial predictor gets 10.00%. Use batch.")
    assert "both the seeds and the 1,000 test samples" in notes(tmp_path)
    assert "5 seeds cannot exclude that a leader diverges in up to 45% of its runs" in notes(tmp_path)
    assert "at one learning rate only (0.1)" in notes(tmp_path)


def test_where_lower_is_better_the_lowest_wins(tmp_path):
    write_scores(tmp_path, BEHIND, norm="batch")
    write_scores(tmp_path, AHEAD, norm="layer")
    found = verdict(tmp_path, metric="loss")
    assert found.sentence.startswith("layer wins with a test loss of 0.084, 0.210 ahead of batch")
    assert "%" not in found.sentence
    assert found.gap(found.comparison.contenders[1]).low > 0


def test_an_open_verdict_names_the_close_and_the_beaten_and_asks_for_seeds(tmp_path):
    for norm, scores in {"batch": AHEAD, "layer": CLOSE, "none": BEHIND}.items():
        write_scores(tmp_path, scores, norm=norm)
    sentence = verdict(tmp_path).sentence
    assert "batch leads with 97.20% test accuracy; layer is not yet told from it; norm=none is behind." in sentence
    assert "Seeds are short" in sentence
    assert sentence.endswith("For now, use batch.")


def test_an_open_verdict_says_when_only_more_samples_would_help(tmp_path):
    small = DIGITS.model_copy(update={"test_size": 200})
    write_scores(tmp_path, [0.9] * 20, norm="batch", data=small)
    write_scores(tmp_path, [0.9] * 20, norm="layer", data=small)
    assert "The 200 test samples are too few" in verdict(tmp_path).sentence
    assert "Seeds are short" not in verdict(tmp_path).sentence


def test_among_the_tied_the_cheapest_is_recommended_and_a_tie_goes_before_a_win(tmp_path):
    write_scores(tmp_path, AHEAD, norm="filter_response")
    write_scores(tmp_path, BEHIND, norm="rms")
    assert verdict(tmp_path).winner
    assert set(places(tmp_path, margin=15).values()) == {"tied"}
    assert verdict(tmp_path, margin=15).sentence.endswith("Use rms, the cheapest of the tied.")


@pytest.mark.parametrize("seeds", [1, 2, 3])
def test_a_huge_gap_on_few_seeds_is_far_behind(tmp_path, seeds):
    write_scores(tmp_path, AHEAD[:seeds], norm="batch")
    write_scores(tmp_path, [0.3, 0.6, 0.42][:seeds], norm="layer")
    assert places(tmp_path) == {"batch": "open", "layer": "far behind, not yet confirmed"}
    assert "layer is far behind, not yet confirmed. Seeds are short" in verdict(tmp_path).sentence


def test_a_leader_near_a_cliff_needs_more_seeds(tmp_path):
    write_scores(tmp_path, AHEAD, norm="batch")
    write_run(tmp_path, norm="batch", lr=0.2, status="diverged")
    write_scores(tmp_path, BEHIND, norm="layer")
    assert "batch is near a rate where runs collapse" in verdict(tmp_path).sentence
    write_scores(tmp_path, AHEAD * 4, norm="batch")
    assert verdict(tmp_path).winner


def test_a_leader_is_set_against_the_trivial_predictor(tmp_path):
    rare = DIGITS.model_copy(update={"trivial": DIGITS.trivial | {"test_accuracy": 0.92}})
    write_scores(tmp_path, [0.921, 0.92, 0.922], data=rare)
    assert "No contender is shown to beat the trivial predictor's 92.00%" in verdict(tmp_path).sentence
    assert chapters_of(tmp_path)[0].answer.findings[0].table.texts()[-1][:2] == ["(trivial)", "92.00"]


def test_neither_a_stray_run_nor_a_newcomer_erases_a_winner(tmp_path):
    write_scores(tmp_path, AHEAD, norm="batch")
    write_scores(tmp_path, BEHIND, norm="layer")
    write_run(tmp_path, norm="layer", lr=0.03, accuracy=0.99)
    write_scores(tmp_path, [0.98, 0.99], norm="rms")
    assert places(tmp_path) == {"batch": "winner", "layer": "behind", "rms": "open"}
    assert "This leaves out rms" in verdict(tmp_path).sentence


def test_the_table_the_figure_the_pairs_and_the_file_tell_one_story(tmp_path, drawn):
    write_sweep(tmp_path, norm=["batch", "layer", "group", "none"], batch_size=[4, 64], lr=[0.05, 0.1], seed=range(6))
    out = build_report([tmp_path], tmp_path / "report", margin=0.8).page.parent
    rows = pd.read_csv(out / "verdicts.csv")
    assert list(rows) == [
        "setting",
        "contender",
        "lr",
        "seeds",
        "metric",
        "mean",
        "gap",
        "gap_low",
        "gap_high",
        "verdict",
    ]
    rivals = rows.dropna().set_index(["setting", "contender"])
    tied = (rivals.gap_low > -0.008) & (rivals.gap_high < 0.008)
    assert (rivals.verdict == "tied").equals(tied)
    assert (rivals.verdict == "behind").equals(~tied & (rivals.gap_high < 0))
    assert len(set(rivals.verdict)) > 1
    leaders = rows[rows.gap_low.isna()]
    pairs = pd.read_csv(out / "tables/pairs.csv").merge(
        leaders, left_on=["setting", "first"], right_on=["setting", "contender"]
    )
    for pair in pairs.itertuples():
        assert -pair.lead_low == pytest.approx(rivals.gap_high[pair.setting, pair.second])
    figure = next(each for each in chapters_of(tmp_path, margin=0.8)[0].figures if each.name == "differences")
    drawn_ends = {(panel.title, line.label): line.high[0] for panel in figure.views[0].panels for line in panel.lines}
    assert drawn_ends == pytest.approx((100 * rivals.gap_high).to_dict(), rel=1e-3)


def test_settings_that_one_command_swept_are_corrected_together(tmp_path):
    def width(out):
        found = chapters_of(out)[0].answer.findings[-1].verdict
        _, low, high = found.gap(found.comparison.contenders[1])
        return high - low

    for out in ("alone", "apart", "together"):
        write_sweep(tmp_path / out, norm=["batch", "layer"], seed=range(5))
    write_sweep(tmp_path / "apart", norm=["batch", "layer"], seed=range(5), batch_size=8, command=("train", "other"))
    write_sweep(tmp_path / "together", norm=["batch", "layer"], seed=range(5), batch_size=8)
    assert width(tmp_path / "alone") == width(tmp_path / "apart") < width(tmp_path / "together")


@pytest.mark.parametrize(
    ("at_8", "says"),
    [
        (BEHIND, "does not change: batch wins at all 2 settings."),
        ([0.999] * 5, "changes with the setting: layer leads at batch_size=8; batch leads at batch_size=64."),
        ([0.975, 0.97, 0.98, 0.965, 0.975], "is not shown to change"),
    ],
)
def test_one_sentence_says_whether_the_best_changes(tmp_path, at_8, says):
    for size, scores in {8: at_8, 64: BEHIND}.items():
        write_scores(tmp_path, AHEAD, norm="batch", batch_size=size)
        write_scores(tmp_path, scores, norm="layer", batch_size=size)
    assert says in chapters_of(tmp_path)[0].answer.across_settings


def test_validation_chooses_the_rate_and_test_accuracy_judges_it(tmp_path):
    write_run(tmp_path, lr=0.01, val=0.9, accuracy=0.99)
    write_run(tmp_path, lr=0.1, val=0.95, accuracy=0.8)
    write_run(tmp_path, norm="layer", val=0.5, accuracy=0.85)
    assert "layer leads with 85.00% test accuracy" in verdict(tmp_path).sentence
    assert "2 settings at 1 seed for batch" in notes(tmp_path)


def test_without_a_test_split_it_says_that_validation_judges(tmp_path):
    write_sweep(tmp_path, norm=["batch", "none"], seed=range(3), data=DIGITS.model_copy(update={"test_size": 0}))
    assert "validation accuracy" in verdict(tmp_path).sentence
    assert "no test split" in notes(tmp_path)


def test_a_diverged_seed_scores_chance_and_can_cost_a_rate_its_place(tmp_path):
    write_scores(tmp_path, [0.9, 0.9], lr=0.01)
    write_run(tmp_path, lr=0.1, accuracy=0.99)
    write_run(tmp_path, lr=0.1, seed=1, status="diverged")
    write_run(tmp_path, norm="layer", accuracy=0.8)
    write_run(tmp_path, norm="layer", seed=1, status="diverged")
    (chapter,) = chapters_of(tmp_path)
    assert [row["accuracy"] for row in chapter.answer.findings[0].table.rows] == pytest.approx([0.9, 0.45])
    assert "2 runs of batch and layer diverged" in notes(tmp_path)


@pytest.mark.parametrize(("length", "held"), [({}, "epochs"), ({"epochs": None, "max_steps": 100}, "steps")])
def test_a_batch_size_comparison_says_what_was_held_equal(tmp_path, length, held):
    write_sweep(tmp_path, norm=["batch", "layer"], batch_size=[4, "full"], **length)
    assert f"{held} are held equal" in notes(tmp_path)

import pytest

from normlab.report.content.chapters import NUMBERS_PER_FIGURE, saved_views
from normlab.report.figures.palette import make_palette
from normlab.store.records import Measurement, Series
from tests.report.synthetic import DIGITS, chapters_of, measurement, write_run, write_scores, write_sweep

ALWAYS = {"differences", "curves", "curves_in_time", "accuracy_vs_cost"}
PERCENTILES = {"p15": [-1, -2], "p50": [0, 0.5], "p85": [1, 3]}


def figures(out, **options):
    (chapter,) = chapters_of(out, **options)
    return {figure.name: figure for figure in (*chapter.figures, *chapter.measurements)} | chapter.leads


def lines(figure, panel=0):
    return {line.label: line for line in figure.views[0].panels[panel].lines}


@pytest.mark.parametrize(
    ("factors", "more"),
    [
        ({}, set()),
        (
            {"lr": [0.01, 0.1], "batch_size": [4, "full"]},
            {"accuracy_vs_lr", "accuracy_vs_batch_size", "lr_by_batch_size"},
        ),
        (
            {"dropout": [0.0, 0.5], "placement": ["norm_act_drop", "act_drop_norm"]},
            {"accuracy_vs_dropout", "accuracy_vs_placement", "dropout_by_placement"},
        ),
        ({"data__labels_per_batch": [None, 2]}, {"accuracy_vs_data.labels_per_batch"}),
        ({"norm__momentum": [0.01, 0.1]}, {"accuracy_vs_norm.momentum"}),
    ],
)
def test_figures_follow_from_what_was_swept(tmp_path, factors, more):
    write_sweep(tmp_path, norm=["batch", "layer"], **factors)
    assert set(figures(tmp_path)) == ALWAYS | more


def test_accuracy_against_a_factor_is_at_each_points_best_rate(tmp_path):
    for (size, lr), accuracy in {(4, 0.01): 0.9, (4, 0.1): 0.5, (64, 0.01): 0.6, (64, 0.1): 0.95}.items():
        write_sweep(tmp_path, norm=["batch", "layer"], batch_size=size, lr=lr, accuracy=accuracy)
    line = lines(figures(tmp_path)["accuracy_vs_batch_size"])["batch"]
    assert (line.x, line.y) == ([4, 64], [90, 95])


def test_figures_and_leads_follow_the_metric(tmp_path):
    write_sweep(tmp_path, norm=["batch", "layer"], lr=[0.01, 0.1], accuracy=0.9)
    found = figures(tmp_path, metric="loss", leads=["accuracy_vs_lr"])
    assert (found["accuracy_vs_lr"].name, "loss_vs_cost" in found) == ("loss_vs_lr", True)
    assert lines(found["accuracy_vs_lr"])["batch"].y == [0.3, 0.3]
    assert found["curves"].views[0].panels[0].y.label == "validation loss"


def test_the_confusion_of_many_classes_stays_small(tmp_path):
    folder = write_run(tmp_path, data=DIGITS.model_copy(update={"classes": tuple(map(str, range(500)))}))
    entries = [(label, label, 5) for label in range(500)] + [(400, 7, 9)]
    folder.write_result(folder.read_result().model_copy(update={"confusion": entries}))
    (panel,) = chapters_of(tmp_path)[0].confusion.views[0].panels
    assert (len(panel.cells), panel.cells[-1][7], panel.y.ticks[-1][1]) == (30, 9, "400")


def test_a_curve_has_a_seed_band_and_counts_a_diverged_seed_at_chance(tmp_path):
    write_scores(tmp_path, [0.9, 0.8])
    write_run(tmp_path, seed=2, status="diverged")
    by_step, by_time = (lines(figures(tmp_path)[name])["batch"] for name in ("curves", "curves_in_time"))
    assert (by_step.low[-1], by_step.y[-1], by_step.high[-1]) == (10, 60, 90)
    assert by_time.x[-1] == pytest.approx(by_step.x[-1] * 0.0011)


def test_a_scheme_keeps_its_colour_and_no_two_contenders_look_alike():
    many = make_palette(["group (groups=2)", "group (groups=4)", *(f"scheme{n}" for n in range(25)), "batch"])
    assert many["batch"] == make_palette(["layer", "batch"])["batch"]
    assert many["group (groups=4)"].colour == make_palette(["group"])["group"].colour
    assert len(set(many.values())) == 28


def test_many_schemes_start_with_the_best_few_and_the_baseline(tmp_path):
    for index, norm in enumerate(["none", *(f"scheme{n}" for n in range(20))]):
        write_run(tmp_path, norm=norm, accuracy=0.9 + index / 1000)
    shown = {label for label, line in lines(figures(tmp_path)["curves"]).items() if not line.hidden}
    assert shown == {"none", *(f"scheme{n}" for n in range(15, 20))}


def test_any_measurement_is_drawn_with_its_reading_and_where_it_does_not_apply(tmp_path):
    for seed, value in enumerate([1, 3]):
        probes = [
            measurement("mine", {"a": {"zeros": [0, value]}, "b": {"zeros": [0, float("nan")]}}),
            Measurement(name="once", title="", reading="", x_label="", layers={"": {"n": Series(y=[value])}}),
        ]
        write_run(tmp_path, seed=seed, probes=probes)
    write_run(tmp_path, norm="layer", probes=[measurement("mine", {}, not_applicable="it keeps no statistics")])
    found = figures(tmp_path)
    assert found["mine"].reading == "How to read mine."
    assert found["mine"].notes == ["Does not apply to layer: it keeps no statistics."]
    first, second = (lines(found["mine"], panel)["batch"] for panel in range(2))
    assert (first.low, first.y, first.high, second.y) == ([0, 1], [0, 2], [0, 3], [0, None])
    assert lines(found["once"])["batch"].y == [2]


def test_a_lead_can_join_narrowed_figures_as_ioffes_first_does(tmp_path):
    probes = [measurement("percentiles", {"block1.act": {"p50": [9, 9]}, "block3.act": PERCENTILES})]
    write_sweep(tmp_path, norm=["none", "batch"], seed=range(2), probes=tuple(probes))
    lead = "curves::val_accuracy & percentiles:last:p15+p85"
    accuracy, *percentiles = figures(tmp_path, leads=[lead])[lead].views[0].panels
    assert accuracy.y.label == "validation accuracy, %"
    assert {panel.title: [line.y for line in panel.lines] for panel in percentiles} == {
        name: [[-1, -2], [1, 3]] for name in ("percentiles, batch", "percentiles, none")
    }
    assert "curves-val_accuracy-percentiles-last-p15-p85" in saved_views(chapters_of(tmp_path, leads=[lead]))


def test_diverged_points_are_marked_and_a_close_up_keeps_zero_and_never_zooms_out(tmp_path):
    write_sweep(tmp_path, norm=["none", "batch", "layer"], lr=[0.01, 0.1, 1.0], seed=range(3))
    write_scores(tmp_path, [0.3, 0.31, 0.32], norm="rms")
    found = figures(tmp_path)
    assert [lines(found["accuracy_vs_lr"])[name].diverged for name in ("none", "batch")] == [[2], []]
    low, high = found["differences"].views[0].panels[0].y.close_up
    assert -30 < low < 0 < high < 10


def test_a_figure_stays_small_however_much_was_measured(tmp_path):
    deep = measurement("deep", {f"block{n}": {"a": list(range(500)), "b": list(range(500))} for n in range(20)})
    write_sweep(tmp_path, norm=["batch", "layer"], batch_size=[2, 4, 8], probes=(deep,))
    figure = figures(tmp_path)["deep"]
    assert sum(panel.size for view in figure.views for panel in view.panels) <= NUMBERS_PER_FIGURE
    assert "left out" in figure.notes[0]


@pytest.mark.parametrize(("rates", "ticks"), [(12, 12), (25, 0)])
def test_a_long_search_leaves_the_ticks_of_its_axis_to_round_numbers(tmp_path, rates, ticks):
    write_sweep(tmp_path, norm=["batch", "layer"], lr=[0.1 / 2**step for step in range(rates)])
    axis = figures(tmp_path)["accuracy_vs_lr"].views[0].panels[0].x
    assert (axis.log, len(axis.ticks)) == (True, ticks)

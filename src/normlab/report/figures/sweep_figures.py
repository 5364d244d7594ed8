"""The figures of final scores that a section's sweep calls for."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from normlab.analysis.cells import Cell, grouped, is_number, rank
from normlab.analysis.sections import Comparison
from normlab.analysis.standings import Contender
from normlab.analysis.statistics import Interval
from normlab.analysis.tuning import FEWEST_SEEDS, choose
from normlab.analysis.verdicts import Verdict, verdicts_of
from normlab.analysis.wording import briefly, listed, overrides
from normlab.phrases import capitalized, counted
from normlab.report.content.lineups import tuning_of
from normlab.report.figures.canvas import MOST_LINES, Canvas
from normlab.report.figures.figure_spec import Axis, Figure, Line, Panel, View, numbers, paged
from normlab.report.figures.framing import capped, with_close_up
from normlab.store.settings import Value

HEAT_MAPS = [("lr", "batch_size"), ("dropout", "placement")]
MOST_NAMED_VALUES = 12  # on a log axis; more would overlap, so round numbers mark it instead
WORSE_THAN_TRIVIAL = 1.25  # times the trivial predictor's score; an axis of losses ends there


def against_settings(canvas: Canvas) -> list[Figure]:
    section = canvas.section
    factors = [*section.tuned, *section.setting_keys]
    factors += [key for key in section.contender_keys if any(map(is_number, _values(section.scored, key)))]
    return [*(_against(canvas, key) for key in factors), *(_heat_map(canvas, *keys) for keys in HEAT_MAPS)]


def differences(canvas: Canvas) -> Figure:
    section = canvas.section

    def panel(verdict: Verdict) -> Panel:
        comparison = verdict.comparison
        gaps = {each: gap for each in comparison.distinct if (gap := verdict.gap(each))}
        unit = "points" if section.metric.is_share else section.metric.label
        leader = comparison.leader
        axis = Axis(f"{unit} against {canvas.with_tuning(leader.name, leader.best)}")
        drawn = replace(_rows(canvas, comparison.label, axis, gaps, section.metric.scale), zero_line=True)
        return _framed(canvas, drawn, leader.best)

    worse = "left" if section.metric.sign > 0 else "right"
    reading = (
        f"Each rival's {section.score_label} minus the leader's, with the verdict's own interval: {worse} of zero is "
        "worse. A rival is tied if that lies within the margin, else behind if it is clear of zero, and else open."
    )
    panels = (panel(verdict) for verdict in verdicts_of(section) if verdict.comparison.distinct[1:])
    return canvas.figure("differences", "Paired differences", reading, paged(panels))


def line_up(canvas: Canvas) -> Figure:
    """The score against a compared factor whose values are names."""
    panels = (_scores_in_rows(canvas, comparison, comparison.contenders) for comparison in canvas.section.comparisons)
    return _scores_figure(canvas, canvas.section.compared[0], "by", paged(panels))


def against_cost(canvas: Canvas) -> Figure:
    """Many contenders would be a cloud of like dots, so they get a row each."""
    metric = canvas.section.metric
    timed = {each: [one for one in each.contenders if one.best.cost] for each in canvas.section.comparisons}
    timed = {comparison: contenders for comparison, contenders in timed.items() if contenders[1:]}
    if any(len(contenders) > MOST_LINES for contenders in timed.values()):
        reading = "The best come first. The time is that of a step of the model alone."
        views: Iterable[View] = (_cost_in_rows(canvas, *each) for each in timed.items())
    else:
        way = "Up" if metric.sign > 0 else "Down"
        reading = f"{way} is better and left is cheaper, for the model alone; no other beats a named one on both."
        views = paged(_cost_as_points(canvas, *each) for each in timed.items())
    return canvas.figure(f"{metric.name}_vs_cost", capitalized(f"{metric.label} against cost"), reading, views)


def _cost_as_points(canvas: Canvas, comparison: Comparison, contenders: Sequence[Contender[Cell]]) -> Panel:
    costs, lines = [_milliseconds(each.best) for each in contenders], []
    for index, each in enumerate(contenders):
        # Contenders come best first, so one is on the frontier if it is cheaper than all before it.
        on_frontier = costs[index] < min(costs[:index], default=math.inf)
        lines.append(replace(_scores(canvas, each.name, {costs[index]: each.best}), named=on_frontier))
    x = Axis("ms per step", limits=(0, 1.2 * max(costs)))
    return _framed(canvas, Panel("points", comparison.label, x, canvas.score_axis, lines), comparison.leader.best)


def _cost_in_rows(canvas: Canvas, comparison: Comparison, contenders: Sequence[Contender[Cell]]) -> View:
    costs = {each: Interval(_milliseconds(each.best), math.nan, math.nan) for each in contenders}
    axis = Axis("ms per step", limits=(0, 1.1 * max(cost.mean for cost in costs.values())))
    scores = replace(_scores_in_rows(canvas, comparison, contenders), title="")
    return View(comparison.label, [scores, _rows(canvas, "", axis, costs, scale=1)])


def _milliseconds(cell: Cell) -> float:
    return round(1e3 * cell.cost.step_seconds, 4) if cell.cost else math.nan


def _against(canvas: Canvas, key: str) -> Figure:
    """A line per contender, and a panel per setting of the rest."""
    section = canvas.section
    cells = [cell for cell in section.scored if key in cell.identity]
    axis, places = _axis(key, cells)
    others = [other for other in section.setting_keys if other != key]
    # Where `key` is a group such as `optimizer`, its options exist for one value only, and would leave lone points.
    others = [other for other in others if not other.startswith(f"{key}.")]

    def panel(title: str, cells: list[Cell]) -> Panel:
        lines = []
        for name, line_cells in grouped(cells, lambda cell: section.name(cell, without=key)).items():
            grids = grouped(line_cells, lambda cell: places[cell.identity[key]])
            line = _scores(canvas, name, {place: choose(grids[place]) for place in sorted(grids)})
            lines.append(
                replace(line, hidden=name in canvas.hidden, tuning="" if key in section.tuned else line.tuning)
            )
        return _framed(canvas, Panel("points", title, axis, canvas.score_axis, lines), cells[0])

    groups = grouped(cells, lambda cell: overrides(cell.levels(others)))
    panels = (panel(title, group) for title, group in groups.items())
    views = paged(each for each in panels if any(line.x[1:] for line in each.lines))
    return _scores_figure(canvas, key, "against", map(_beside_its_close_up, views) if len(groups) == 1 else views)


def _beside_its_close_up(view: View) -> View:
    """A file has no button to zoom with, and a lone panel leaves room for a second."""
    (panel,) = view.panels
    if panel.y.close_up is None:
        return view
    whole = replace(panel, title="the whole range", y=replace(panel.y, close_up=None))
    return replace(view, panels=[whole, replace(whole, title="close-up", y=replace(whole.y, limits=panel.y.close_up))])


def _framed(canvas: Canvas, panel: Panel, cell: Cell) -> Panel:
    metric = canvas.section.metric
    if not metric.is_share:
        panel = capped(panel, WORSE_THAN_TRIVIAL * canvas.section.trivial(cell))
    return with_close_up(panel, metric.sign)


def _heat_map(canvas: Canvas, across: str, down: str) -> Figure:
    section, metric = canvas.section, canvas.section.metric
    others = [key for key in section.setting_keys if key not in (across, down)]

    def title(cell: Cell) -> str:
        name = "" if {across, down} & set(section.compared) else section.name(cell)
        return f"{name} {overrides(cell.levels(others))}".strip()

    def panels() -> Iterator[Panel]:
        # Scaled to the better cells, since a few diverged runs would leave all the rest one colour.
        merits = [metric.sign * cell.judged.mean for cell in section.scored]
        palest = min(float(np.quantile(merits, 0.25)), max(merits) - metric.point(abs(max(merits))))
        lowest, highest = sorted(metric.scale * metric.sign * merit for merit in (palest, max(merits)))
        by_setting = sorted(section.scored, key=lambda cell: [rank(value) for _, value in cell.levels(others)])
        for name, cells in grouped(by_setting, title).items():
            xs, ys = _values(cells, across), _values(cells, down)
            grids = grouped(cells, lambda cell: (cell.identity[across], cell.identity[down]))
            means = {at: float(f"{metric.scale * choose(grid).judged.mean:.3g}") for at, grid in grids.items()}
            values = [numbers(means.get((x, y), math.nan) for x in xs) for y in ys]
            if len(xs) > 1 and len(ys) > 1:
                axes = Axis.of_names(across, map(briefly, xs)), Axis.of_names(down, map(briefly, ys))
                yield Panel(
                    "heat", name, *axes, cells=values, colour_limits=(lowest, highest), darker_is_lower=metric.sign < 0
                )

    reading = f"Mean {canvas.score_axis.label}, on one colour scale for all panels: darker is better."
    views = paged(panels()) if section.scored and {across, down} <= set(section.swept) else ()
    return canvas.figure(f"{across}_by_{down}", capitalized(f"{metric.label} by {across} and {down}"), reading, views)


def _scores_figure(canvas: Canvas, key: str, relation: str, views: Iterable[View]) -> Figure:
    section = canvas.section
    tuned = [other for other in section.tuned if other != key]
    tuning = f", each point at its own best {listed(tuned)}" if tuned else ""
    reading = (
        f"Mean {section.score_label} over seeds{tuning}: {'higher' if section.metric.sign > 0 else 'lower'} is better. "
        f"A point of {FEWEST_SEEDS} seeds or more has its 95% interval."
    )
    title = capitalized(f"{section.metric.label} {relation} {key}")
    return canvas.figure(f"{section.metric.name}_vs_{key}", title, reading, views)


def _scores(canvas: Canvas, name: str, cells: Mapping[float, Cell]) -> Line:
    """The interval of two seeds would span the axis."""
    section, points, tips = canvas.section, {}, []
    tunings = [tuning_of(section, cell) for cell in cells.values()]
    shared_tuning = tunings[0] if len(set(tunings)) == 1 else ""
    for (place, cell), tuning in zip(cells.items(), tunings, strict=True):
        seeds = len(cell.judged.by_seed)
        points[place] = cell.score if seeds >= FEWEST_SEEDS else Interval(cell.score.mean, math.nan, math.nan)
        diverged = f"{cell.diverged} diverged" if cell.diverged else ""
        tips.append(", ".join(filter(None, ["" if shared_tuning else tuning, counted(seeds, "seed"), diverged])))
    crossed = [index for index, cell in enumerate(cells.values()) if cell.diverged]
    line = _with_intervals(canvas, name, points, section.metric.scale)
    return replace(line, tuning=shared_tuning, tips=tips, diverged=crossed)


def _scores_in_rows(canvas: Canvas, comparison: Comparison, contenders: Sequence[Contender[Cell]]) -> Panel:
    lines = [_scores(canvas, each.name, {row: each.best}) for row, each in enumerate(contenders)]
    names = Axis.of_names("", [line.caption for line in lines])
    return _framed(canvas, Panel("rows", comparison.label, names, canvas.score_axis, lines), comparison.leader.best)


def _rows(canvas: Canvas, title: str, axis: Axis, values: Mapping[Contender[Cell], Interval], scale: int) -> Panel:
    lines = [
        replace(_with_intervals(canvas, each.name, {row: value}, scale), tuning=tuning_of(canvas.section, each.best))
        for row, (each, value) in enumerate(values.items())
    ]
    return Panel("rows", title, Axis.of_names("", [line.caption for line in lines]), axis, lines)


def _with_intervals(canvas: Canvas, name: str, points: Mapping[float, Interval], scale: int) -> Line:
    means, lows, highs = (numbers(scale * value for value in values) for values in zip(*points.values(), strict=True))
    return Line(name, canvas.style(name), list(points), means, lows, highs)


def _values(cells: Sequence[Cell], key: str) -> list[Value]:
    return sorted({cell.identity[key] for cell in cells if key in cell.identity}, key=rank)


def _axis(key: str, cells: Sequence[Cell]) -> tuple[Axis, dict[Value, float]]:
    """An axis with a tick at each value of a setting, and where on it each lies."""
    values = _values(cells, key)
    sizes = {cell.identity[key]: cell.run.batch_size for cell in cells} if key == "batch_size" else {}
    places = {value: float(size) for value in values if isinstance(size := sizes.get(value, value), int | float)}
    spots = sorted(places.values())
    log = bool(spots) and spots[0] > 0 and spots[-1] / spots[0] >= 8
    scaled = [math.log(spot) for spot in spots] if log else spots
    # 0, 1e-4 and 1e-2 fit neither a linear nor a log scale, so they are spaced evenly, as names are.
    crowded = any(right - left < (scaled[-1] - scaled[0]) / 40 for left, right in pairwise(scaled)) and not log
    if len(places) < len(values) or crowded:
        return Axis.of_names(key, map(briefly, values)), {value: index for index, value in enumerate(values)}
    if log and len(spots) > MOST_NAMED_VALUES:
        return Axis(key, log), places
    return Axis(key, log, [(place, briefly(value)) for value, place in places.items()]), places

"""A few sentences on what the runs show beside the verdict, each pointing to the figure that shows it.

None ranks the contenders by their final score, which is the verdict's job. One that sets two of them against each
other is written only if the seeds agree on it.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, variance

from normlab.analysis.cells import Cell, grouped
from normlab.analysis.sections import BASELINE, Comparison, Section
from normlab.analysis.standings import Contender
from normlab.analysis.statistics import Estimate
from normlab.analysis.tuning import FEWEST_SEEDS, collapsed, depth
from normlab.analysis.verdicts import FAR_POINTS, TIMING_NOISE
from normlab.analysis.wording import briefly, listed, overrides, significant, span, with_unit
from normlab.phrases import capitalized
from normlab.report.content.diagnoses import Diagnosis
from normlab.report.content.lineups import Lineup, tuning_of
from normlab.report.content.tables import good_rates, one_point, speed_target, steps_to
from normlab.store.metrics import METRICS

LEVEL = 0.01  # stricter than usual, since each sentence picks the most striking of several gaps
MOST_OF_A_KIND = 2

BySeed = dict[int, float]


@dataclass(frozen=True)
class Observation:
    text: str
    shown_in: str  # the name of a figure or of a diagnosis
    setting: str = ""  # the view of that figure


def observe(
    section: Section, lineups: Mapping[Comparison, Sequence[Lineup]], diagnoses: Sequence[Diagnosis]
) -> list[Observation]:
    """Of several settings, the details are those of the one that does best on validation."""
    found = [*_faults(section, diagnoses), *list(_settings(section))[:MOST_OF_A_KIND]]
    if not section.comparisons:
        return found
    comparison = max(section.comparisons, key=lambda each: section.metric.sign * each.leader.best.validation.mean)
    details = [
        *list(_robustness(section, lineups[comparison]))[:MOST_OF_A_KIND],
        *_rates(section, comparison),
        *_speed(section, comparison),
        *_cost(section, comparison),
    ]
    where = f"At {comparison.label}, " if comparison.label else ""
    return found + [Observation(f"{capitalized(where + text)}.", name, comparison.label) for text, name in details]


def _faults(section: Section, diagnoses: Sequence[Diagnosis]) -> Iterator[Observation]:
    for diagnosis in (each for each in diagnoses if each.ranked):
        names = section.in_prose(diagnosis.ranked)
        yield Observation(f'Some runs that score for {names} have the diagnosis "{diagnosis.title}".', diagnosis.name)


def _settings(section: Section) -> Iterator[Observation]:
    """For each swept setting, the largest change that it makes to one contender, and the smallest in that place."""
    for key in section.setting_keys:
        changes = [change for change in _changes(section, key) if _are_apart(*change)]
        if not changes:
            continue
        best, worst = max(changes, key=lambda change: change[0].merit - change[1].merit)
        levels = [overrides(each.best.levels([key])) for each in (best, worst)]
        rest = overrides(best.best.levels(other for other in section.setting_keys if other != key))
        scores = [with_unit(section.metric, each.score.mean) for each in (best, worst)]
        opening = f"At {rest}, the" if rest else "The"
        text = (
            f"{opening} {section.score_label} of {section.in_prose([best.name])} goes from "
            f"{scores[0]} at {levels[0]} to {scores[1]} at {levels[1]}"
        )
        yield Observation(f"{text}{_steadiest(section, best, worst)}.", f"{section.metric.name}_vs_{key}")


def _changes(section: Section, key: str) -> Iterator[tuple[Contender[Cell], Contender[Cell]]]:
    """Each contender at its best and at its worst value of `key`, with the other settings held."""
    others = [other for other in section.setting_keys if other != key]
    contenders = [
        each for comparison in section.comparisons for each in comparison.distinct if key in each.best.identity
    ]
    for alike in grouped(contenders, lambda each: (each.name, each.best.levels(others))).values():
        alike.sort(key=lambda each: -each.merit)
        yield alike[0], alike[-1]


def _are_apart(first: Contender[Cell], second: Contender[Cell]) -> bool:
    enough = min(first.seeds, second.seeds) >= FEWEST_SEEDS
    return enough and (first.score.low > second.score.high or first.score.high < second.score.low)


def _steadiest(section: Section, best: Contender[Cell], worst: Contender[Cell]) -> str:
    before, after = (
        {each.name: each for each in comparison.contenders}
        for contender in (best, worst)
        for comparison in section.comparisons
        if contender in comparison.contenders
    )
    rivals = [name for name in before if name in after and name != best.name]
    if not rivals:
        return ""
    name = min(rivals, key=lambda name: abs(before[name].merit - after[name].merit))
    start, end = (with_unit(section.metric, each[name].score.mean) for each in (before, after))
    return f", and that of {section.in_prose([name])} from {start} to {end}"


def _robustness(section: Section, lineups: Sequence[Lineup]) -> Iterator[tuple[str, str]]:
    """Where an evaluation's scores lie furthest apart, and whether that is so at one shared rate too."""
    at_best, *at_one_rate = lineups
    for name, measured in at_best.measurements.items():
        samples = (each for seeds in measured.values() for each in seeds.values() if each.layers)
        sample = next(samples, None)
        if sample is None or sample.y_label not in METRICS or sample.x_label in ("", "step"):
            continue
        metric, scores = METRICS[sample.y_label], _scores_by_strength(at_best, name)
        means = {
            x: {who: metric.sign * fmean(by_seed.values()) for who, by_seed in at.items()} for x, at in scores.items()
        }
        if len(means) < 2:
            continue
        del means[max(means, key=lambda x: fmean(means[x].values()))]  # the clean input, which the verdict judges
        x = max(means, key=lambda x: max(means[x].values()) - min(means[x].values()))
        first, last = max(means[x], key=means[x].__getitem__), min(means[x], key=means[x].__getitem__)
        order = _order(scores[x][first], scores[x][last])
        if order != metric.sign or means[x][first] - means[x][last] < FAR_POINTS * metric.point(abs(means[x][first])):
            continue
        ours, theirs = (with_unit(metric, fmean(scores[x][who].values())) for who in (first, last))
        text = (
            f"under {name} at a strength of {briefly(x)}, {_at_its_tuning(section, at_best, first)} has a validation "
            f"{metric.label} of {ours}, and {_at_its_tuning(section, at_best, last)} of {theirs}"
        )
        for lineup in at_one_rate:
            shared = _scores_by_strength(lineup, name).get(x, {})
            if first in shared and last in shared:
                readings = {order: "the order holds", -order: "the order reverses", 0: "no order is shown"}
                ours, theirs = (with_unit(metric, fmean(shared[who].values())) for who in (first, last))
                reading = readings[_order(shared[first], shared[last])]
                text += f". With both at {lineup.shared_rate} {reading}: {ours} and {theirs}"
        yield text, name


def _scores_by_strength(lineup: Lineup, name: str) -> dict[float, dict[str, BySeed]]:
    """Of an evaluation's first metric, by x and then by contender."""
    scores: dict[float, dict[str, BySeed]] = {}
    for contender, seeds in lineup.measurements.get(name, {}).items():
        for seed, measurement in seeds.items():
            for series in list(measurement.layers.get("", {}).values())[:1]:
                for x, y in zip(series.x, series.y, strict=False):
                    scores.setdefault(x, {}).setdefault(contender, {})[seed] = y
    return scores


def _at_its_tuning(section: Section, lineup: Lineup, name: str) -> str:
    return " at ".join(filter(None, [section.in_prose([name]), tuning_of(section, lineup.cells[name])]))


def _rates(section: Section, comparison: Comparison) -> Iterator[tuple[str, str]]:
    if "lr" not in section.tuned:
        return
    figure = f"{section.metric.name}_vs_lr"
    good = {each: good_rates(each) for each in comparison.distinct if each.grid[1:] and not each.best.diverged}
    by_width = sorted(good, key=lambda each: min(good[each]) / max(good[each]))
    ends = dict.fromkeys([*by_width[:1], *by_width[-1:]] if any(len(rates) > 1 for rates in good.values()) else [])
    if ranges := [
        f"{'' if len(good[each]) > 1 else 'only '}{span(good[each])} for {section.in_prose([each.name])}"
        for each in ends
    ]:
        within = f"within {one_point(section.metric)} of a contender's best validation {section.metric.label}"
        yield f"the rates that came {within} are {', and '.join(ranges)}", figure
    cliffs: dict[str, Cell] = {}
    for each in comparison.distinct:
        if too_high := [cell for cell in each.grid if cell.lr > each.best.lr and collapsed(cell, each.best)]:
            cliffs[each.name] = min(too_high, key=lambda cell: cell.lr)
    if cliffs:
        best = {each.name: each.best for each in comparison.distinct}
        parts = [
            f"lr={briefly(cell.lr)} for {section.in_prose([name])} "
            f"({collapsed(cell, best[name])} of {depth(cell)} seeds)"
            for name, cell in sorted(cliffs.items(), key=lambda item: item[1].lr)
        ]
        yield f"above the best rate, runs first diverged or learnt nothing at {listed(parts, 4)}", figure


def _speed(section: Section, comparison: Comparison) -> Iterator[tuple[str, str]]:
    """The quickest to the target, against the baseline or else the slowest. Every seed of both must get there."""
    if (target := speed_target(comparison)) is None:
        return
    arrivals = {each: steps_to(each.best, target) for each in comparison.distinct}
    steps = {each.name: by_seed for each, by_seed in arrivals.items() if len(by_seed) == each.seeds}
    names = sorted(steps, key=lambda name: fmean(steps[name].values()))
    if len(names) < 2:
        return
    pair = names[0], BASELINE if BASELINE in names[1:] else names[-1]
    if _order(*(steps[name] for name in pair)) < 0:
        quick, slow = (section.in_prose([name]) for name in pair)
        sooner, later = (f"{fmean(steps[name].values()):,.0f}" for name in pair)
        goal = f"a validation {section.metric.label} of {with_unit(section.metric, target)}"
        rates = ", each at its best rate" if "lr" in section.tuned else ""
        yield f"reaching {goal} takes {quick} {sooner} steps on average, and {slow} {later}{rates}", "curves"


def _cost(section: Section, comparison: Comparison) -> Iterator[tuple[str, str]]:
    costs = {each: cost for each in comparison.distinct if (cost := each.best.cost)}
    if comparison.leader not in costs or len({cost.threads for cost in costs.values()}) > 1:
        return
    seconds = {each: cost.step_seconds for each, cost in costs.items()}
    cheapest = min(seconds, key=seconds.__getitem__)
    if seconds[comparison.leader] > TIMING_NOISE * seconds[cheapest]:
        leader, other = (section.in_prose([each.name]) for each in (comparison.leader, cheapest))
        slow, quick = (significant(1e3 * seconds[each]) for each in (comparison.leader, cheapest))
        text = f"in a short timing, a step of {leader} took {slow} ms, against {quick} ms for {other}, the cheapest"
        yield text, f"{section.metric.name}_vs_cost"


def _order(first: BySeed, second: BySeed) -> int:
    """1 if a paired t-test over the seeds puts `first` higher, -1 if lower, and 0 if it cannot tell."""
    gaps = [first[seed] - second[seed] for seed in first if seed in second]
    if len(gaps) < FEWEST_SEEDS or not all(map(math.isfinite, gaps)):
        return 0
    _, low, high = Estimate(fmean(gaps), len(gaps), variance(gaps)).interval(LEVEL)
    return (low > 0) - (high < 0)

"""Choosing among the points of a contender's tuning grid. Only validation scores have a say."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Protocol, TypeVar

from normlab.analysis.statistics import Scores, difference, estimate, shared_seeds

FEWEST_SEEDS = 3  # that can show anything
RULED_OUT_ERRORS = 1.5  # standard errors behind the best point
LUCKY_ERRORS = 3  # standard errors above the trivial score


class Point(Protocol):
    """The runs of one contender at one rate, and at one value of any other tuned setting."""

    @property
    def lr(self) -> float: ...

    @property
    def arm(self) -> Hashable:
        """Equal for points that differ in their rate alone."""

    @property
    def validation(self) -> Scores: ...

    @property
    def judged(self) -> Scores:
        """On the test split, or on validation where there is none."""

    @property
    def diverged(self) -> int: ...

    @property
    def trivial(self) -> float:
        """The trivial predictor's validation score."""


P = TypeVar("P", bound=Point)


def choose(grid: Sequence[P]) -> P:
    """The best point on validation. One with fewer seeds than another must be shown to beat it on those they share."""
    best = max(deepest(grid), key=_merit)
    shallower = [point for point in grid if FEWEST_SEEDS <= depth(point) < depth(best)]
    challengers = [point for point in shallower if lead(point, best) > 0 and rules_out(point, best)]
    return choose(challengers) if challengers else best


def held_out(grid: Sequence[Point]) -> Scores:
    """Each seed's judged score at the point that the other seeds would choose.

    A lucky run is lucky on both splits, so the chosen point's own scores flatter a noisy contender.
    """
    best = choose(grid)
    seeds = best.judged.by_seed.keys()
    rivals = [point for point in grid if point is not best and point.judged.by_seed.keys() == seeds]
    if not rivals or len(seeds) < 2:
        return best.judged
    sign = best.judged.metric.sign
    totals = {point: sum(point.validation.by_seed.values()) for point in (best, *rivals)}
    chosen = {
        seed: max(totals, key=lambda point: round(sign * (totals[point] - point.validation.by_seed[seed]), 10)).judged
        for seed in seeds
    }
    if all(scores is best.judged for scores in chosen.values()):
        return best.judged
    by_seed = {seed: scores.by_seed[seed] for seed, scores in chosen.items()}
    return replace(best.judged, by_seed=by_seed, per_sample=lambda seed: chosen[seed].per_sample(seed))


def rules_out(better: Point, other: Point) -> bool:
    """Whether validation shows `other` to be worse."""
    return possible_gain(better, other) < 0


def possible_gain(best: Point, other: Point) -> float:
    """By how much `other` may truly beat `best`, for all that validation shows. NaN with too few seeds.

    The seeds' noise is taken from `best` alone, or a point that sometimes diverges would hide behind its own.
    """
    gap = difference(best.validation, other.validation)
    seed_variance = 2 * estimate(best.validation).seed_variance / max(gap.seeds, 1)
    return RULED_OUT_ERRORS * math.sqrt(seed_variance + gap.sample_variance) - lead(best, other)


def lead(first: Point, second: Point) -> float:
    """How much better `first` is on validation, over the seeds that both have; NaN if they have none."""
    ours, theirs = first.validation, second.validation
    gaps = [ours.by_seed[seed] - theirs.by_seed[seed] for seed in shared_seeds(ours, theirs)]
    return round(ours.metric.sign * fmean(gaps), 12) if gaps else math.nan


def learns(point: Point) -> bool:
    """On a small validation set, guessing can be some points above the trivial share. It cannot lower a loss."""
    metric = point.validation.metric
    luck = LUCKY_ERRORS * math.sqrt(estimate(point.validation).sample_variance) if metric.is_share else 0.0
    return metric.sign * (point.validation.mean - point.trivial) > max(metric.point(point.trivial), luck)


def collapsed(point: Point, best: Point) -> int:
    """How many of the point's runs diverged, or got less than a tenth of the way from the trivial score to the best."""
    sign, scores = point.validation.metric.sign, point.validation.by_seed.values()
    reach = max(sign * score for score in best.validation.by_seed.values()) - sign * point.trivial
    learnt_nothing = sum(sign * (score - point.trivial) < reach / 10 for score in scores) if reach > 0 else 0
    return max(point.diverged, learnt_nothing)


def depth(point: Point) -> int:
    return len(point.validation.by_seed)


def deepest(grid: Sequence[P]) -> list[P]:
    most = max(map(depth, grid))
    return [point for point in grid if depth(point) == most]


def _merit(point: Point) -> tuple[bool, float]:
    """A point where every run diverged is never chosen, although the trivial score may beat a poor run's."""
    return point.diverged < depth(point), round(point.validation.metric.sign * point.validation.mean, 12)

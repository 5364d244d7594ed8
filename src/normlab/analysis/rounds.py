"""Which runs a search trains next. It is a function of the scores so far, and the same rule for every contender."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from normlab.analysis.standings import LOOKS, Contender, Standing, next_look
from normlab.analysis.tuning import P, Point, choose, collapsed, deepest, depth, lead, learns, possible_gain, rules_out

SEARCH_SEEDS = 2  # that every rate gets
FIRST_STEPS = (-1, 0, 1, 2)  # powers of 2; the default rates suit a network without a norm, so most do better above
MOST_STEPS = 24  # from the default rate, either way
LONGEST_STRIDE = 3
STAKE = 0.5  # a further rate gets more seeds only while it may be better by this share of the gap that is open
USUAL_MOST_RATES = 12  # enough for a best rate some thousand times off the default
MOST_KEPT = 3  # points per contender that go on to more seeds


class Trial(NamedTuple):
    arm: Hashable
    lr: float
    seed: int


@dataclass(frozen=True)
class Search:
    """An arm is one combination of the swept settings, but for the rate and the seed."""

    default_rates: Mapping[Hashable, float]  # of the arms whose rate is searched
    given_rates: Mapping[Hashable, Sequence[float]]  # of the others
    seeds: Sequence[int]  # in the order in which they are used
    adds_seeds: bool  # whether they are used only as far as the verdict needs

    def first_round(self, arm: Hashable) -> list[Trial]:
        rates = self.given_rates.get(arm) or [self._rate(arm, step) for step in FIRST_STEPS]
        return [Trial(arm, lr, seed) for lr in rates for seed in self.seeds[:SEARCH_SEEDS]]

    def next_round(self, standing: Standing[P]) -> list[Trial]:
        """Empty once the comparison is settled, or out of seeds."""
        fewest = LOOKS[0] if self.adds_seeds else len(self.seeds)
        trials: list[Trial] = []
        for contender in standing.contenders:
            searching = list(self._search(contender.grid))
            trials += searching
            # Once only an end of the range is left to rule out, the seeds need not wait for that.
            if not searching or _is_bracketed(contender):
                trials += self._deepen(contender, max(self._depth(contender), fewest), at_stake=0.0)
        trials = list(dict.fromkeys(trials))
        if trials or not self.adds_seeds:
            return trials
        wanted = self._seeds_wanted(standing)
        gaps = {rival: abs(standing.leader.merit - rival.merit) for rival in standing.with_place("open")}
        gaps[standing.leader] = min(gaps.values(), default=0.0)
        return [trial for each in wanted for trial in self._deepen(each, wanted[each], gaps[each] * STAKE)]

    def allows(self, trial: Trial) -> bool:
        """Whether a run that is already there counts. Given rates and seeds are used as given."""
        rates = self.given_rates.get(trial.arm)
        return (rates is None or trial.lr in rates) and (self.adds_seeds or trial.seed in self.seeds)

    def run_counts(self, arm: Hashable) -> tuple[int, int]:
        """The fewest runs that the arm can get, and the most with up to `USUAL_MOST_RATES` searched rates."""
        first_seeds = len(self.seeds[:SEARCH_SEEDS])
        fewest_seeds = len(self.seeds[: LOOKS[0]] if self.adds_seeds else self.seeds)
        rates = len(self.given_rates.get(arm, ())) or USUAL_MOST_RATES
        kept = min(rates, MOST_KEPT) if arm in self.default_rates else rates
        least = len(self.first_round(arm)) + fewest_seeds - first_seeds
        return least, rates * first_seeds + kept * (len(self.seeds) - first_seeds)

    def _seeds_wanted(self, standing: Standing[P]) -> dict[Contender[P], int]:
        leader, wanted = standing.leader, {standing.leader: 0}
        for rival in standing.with_place("open"):
            # Where only a collapse that may be hidden keeps a place open, only the contender at risk goes on.
            at_risk = [each for each in (leader, rival) if each.hidden_collapse and self._depth(each) < len(self.seeds)]
            if at_risk and standing.is_seen_settled(rival):
                wanted[at_risk[0]] = max(wanted.get(at_risk[0], 0), next_look(self._depth(at_risk[0])))
            else:
                wanted[rival] = next_look(min(self._depth(rival), self._depth(leader)))
                wanted[leader] = max(wanted[leader], wanted[rival])
        return wanted

    def _depth(self, contender: Contender[P]) -> int:
        """How far into the list of seeds its chosen point has got."""
        done = contender.best.validation.by_seed
        return next((index for index, seed in enumerate(self.seeds) if seed not in done), len(self.seeds))

    def _deepen(self, contender: Contender[P], seeds: int, at_stake: float) -> list[Trial]:
        return [trial for point in _worth_keeping(contender, at_stake) for trial in self._missing(point, seeds)]

    def _missing(self, point: Point, seeds: int) -> list[Trial]:
        return [Trial(point.arm, point.lr, seed) for seed in self.seeds[:seeds] if seed not in point.validation.by_seed]

    def _search(self, grid: Sequence[Point]) -> Iterator[Trial]:
        for arm in dict.fromkeys(point.arm for point in grid):
            points = sorted((point for point in grid if point.arm == arm), key=lambda point: point.lr)
            if missing := [trial for point in points for trial in self._missing(point, SEARCH_SEEDS)]:
                yield from missing
                continue
            steps = self._next_steps(points) if arm in self.default_rates else ()
            rates = {self._rate(arm, step) for step in steps} - {point.lr for point in points}
            yield from (Trial(arm, lr, seed) for lr in sorted(rates) for seed in self.seeds[:SEARCH_SEEDS])

    def _next_steps(self, points: Sequence[Point]) -> Iterator[int]:
        """Widen the range until both of its ends are ruled out, and close the gaps on either side of the best rate."""
        best = choose(points)
        steps = [round(math.log2(point.lr / self.default_rates[point.arm]), 6) for point in points]
        learnt = learns(best)
        for way, end, end_step in [(-1, points[0], math.ceil(steps[0])), (1, points[-1], math.floor(steps[-1]))]:
            if (way > 0 and end.diverged) or (learnt and end is not best and self._is_behind(end, best)):
                continue
            stride = min(max(abs(end_step) // 3, 1), LONGEST_STRIDE)
            further = [end_step + way * stride * count for count in ((1, 2) if end is best or not learnt else (1,))]
            yield from (step for step in further if abs(step) <= MOST_STEPS)
        index = points.index(best)
        for neighbour in steps[max(index - 1, 0) : index + 2] if learnt else ():
            if abs(neighbour - steps[index]) > 1:
                yield round((neighbour + steps[index]) / 2)

    def _is_behind(self, point: Point, best: Point) -> bool:
        """One seed cannot rule a rate out, so there any lead has to do."""
        return rules_out(best, point) if depth(best) > 1 else lead(best, point) > 0

    def _rate(self, arm: Hashable, step: int) -> float:
        return self.default_rates[arm] * 2.0**step


def _is_bracketed(contender: Contender[P]) -> bool:
    """Whether the rates next to the best one have been tried."""
    best = contender.best
    ratios = [point.lr / best.lr for point in contender.grid if point.arm == best.arm and depth(point) > 1]
    return learns(best) and any(1 < ratio < 2.01 for ratio in ratios) and any(0.49 < ratio < 1 for ratio in ratios)


def _worth_keeping(contender: Contender[P], at_stake: float) -> list[P]:
    """The best point and the next best that validation cannot rule out. One that was dropped returns if it leads."""
    best, running = contender.best, deepest(contender.grid)
    others = [point for point in contender.grid if point is not best and point.diverged < depth(point)]
    hopeful = [point for point in others if point in running or _looks_better(point, best)]
    hopeful.sort(key=lambda point: lead(best, point))
    kept = [point for point in hopeful if _looks_better(point, best) or not possible_gain(best, point) < at_stake]
    return [best, *kept[: MOST_KEPT - 1]]


def _looks_better(point: Point, best: Point) -> bool:
    """The best point may have been lucky on the first seeds, which are all that a point that was dropped shares."""
    on_own_seeds = point.validation.metric.sign * (point.validation.mean - best.validation.mean)
    is_in_doubt = collapsed(best, best) > 0 or not rules_out(best, point)
    return lead(point, best) > 0 or (on_own_seeds > 0 and is_in_doubt)

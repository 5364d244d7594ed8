"""The commands that would make a section's verdicts firmer."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from normlab.analysis.cells import Cell, grouped, is_number
from normlab.analysis.sections import Comparison, Section
from normlab.analysis.standings import DEFAULT_MAX_SEEDS, Contender
from normlab.analysis.verdicts import Verdict
from normlab.analysis.wording import listed, spelt
from normlab.report.request import Request

COARSE_RATIO = 4  # between neighbouring rates; the best one may then be far from any that was tried


@dataclass(frozen=True)
class Note:
    text: str
    command: str = ""  # one that acts on it


def shell_command(arguments: Sequence[str]) -> str:
    """A call from Python is stored as the word `python` and the call."""
    if is_from_python(arguments):
        return arguments[1]
    return shlex.join(["normlab", *arguments]) if arguments else ""


def is_from_python(command: Sequence[str]) -> bool:
    return len(command) == 2 and command[0] == "python"


def next_steps(section: Section, verdicts: Sequence[Verdict], request: Request) -> list[Note]:
    return [*_searches(section, verdicts, request), *_wider_grids(section)]


def grid_edge(grid: Sequence[Cell], best: Cell, key: str) -> float | None:
    """The next value to try where the best of `key` is the highest or the lowest tried."""
    values = _numbers(grid, key)
    if len(values) < 2 or best.identity.get(key) not in (values[0], values[-1]):
        return None
    edge, inner = values[:2] if best.identity[key] == values[0] else values[:-3:-1]
    if edge <= 0:
        return None
    beyond = float(f"{edge * (edge / inner if inner else 10):.2g}")
    if all(isinstance(value, int) for value in values):
        return round(beyond) or None
    # Apart from the rate, a setting that has stayed below one is taken to be a share, such as a momentum.
    return (edge + 1) / 2 if key != "lr" and edge < 1 <= beyond else beyond


def _numbers(cells: Sequence[Cell], key: str) -> list[float]:
    values = {cell.identity.get(key) for cell in cells}
    return sorted(value for value in values if isinstance(value, int | float) and is_number(value))


def _searches(section: Section, verdicts: Sequence[Verdict], request: Request) -> Iterator[Note]:
    """One `compare` command for each command whose comparisons are open or poorly tuned."""
    with_rivals = [verdict for verdict in verdicts if len(verdict.comparison.contenders) > 1]
    for command, alike in grouped(with_rivals, lambda verdict: _command_of(verdict.comparison, request)).items():
        contenders = [contender for verdict in alike for contender in verdict.comparison.distinct]
        fixed_grid = command[:1] != ("compare",) and not (request.searched and command == request.command)
        doubts = list(_doubts_on_rates(section, contenders)) if fixed_grid else []
        seeds = max((verdict.seeds_to_settle or 0 for verdict in alike), default=0)
        action = "searches the rates and adds seeds" if fixed_grid else "adds seeds"
        effect = f"{action} until the verdict is settled, and reuses the finished runs"
        if (doubts or seeds) and is_from_python(command):
            how = "without lr and seed" if fixed_grid else f"with max_seeds={max(seeds, DEFAULT_MAX_SEEDS)} and no seed"
            yield Note(" ".join([*doubts, f"Calling normlab.compare {how} {effect}."]))
        elif doubts or seeds:
            arguments = _as_comparison(command, section, alike, request, seeds)
            yield Note(" ".join([*doubts, f"This {effect}:"]), shell_command(arguments))


def _doubts_on_rates(section: Section, contenders: Sequence[Contender[Cell]]) -> Iterator[str]:
    if "lr" in (*section.compared, *section.setting_keys):
        return
    if all(len(_numbers(each.grid, "lr")) == 1 for each in contenders):
        rates = listed([spelt(rate) for rate in _numbers([each.best for each in contenders], "lr")])
        yield f"Each row was tried at one learning rate only ({rates}), which may suit one more than another."
    elif at_edge := [each.name for each in contenders if grid_edge(each.grid, each.best, "lr")]:
        yield f"The best lr of {section.in_prose(at_edge)} is at the edge of the grid, so a better one may lie outside."
    elif any(_is_coarse(each) for each in contenders):
        yield "The grid of rates is coarse, so a row may be well short of its best."


def _is_coarse(contender: Contender[Cell]) -> bool:
    ratios = [rate / contender.best.lr for rate in _numbers(contender.grid, "lr")]
    above = any(1 < ratio <= COARSE_RATIO for ratio in ratios)
    below = any(1 / COARSE_RATIO <= ratio < 1 for ratio in ratios)
    return not (above and below)


def _command_of(comparison: Comparison, request: Request) -> tuple[str, ...]:
    """The last command, if it asked for these runs, and else the one that has trained the most contenders."""
    if any(run.run.run_id in request.run_ids for each in comparison.contenders for run in each.best.runs):
        return request.command
    return comparison.commands.most_common(1)[0][0]


def _as_comparison(
    command: Sequence[str], section: Section, verdicts: Sequence[Verdict], request: Request, seeds: int
) -> list[str]:
    """The user's own arguments, but for those that `compare` chooses itself."""
    keeps_rates = command[:1] == ("compare",) or "lr" in (*section.compared, *section.setting_keys)
    arguments = _without(command[1:], "seed", *([] if keeps_rates else ["lr"]))
    changes: dict[str, object] = {}
    if any(argument.startswith("experiment=") for argument in arguments):  # whose own rates and seeds would hold
        changes |= ({} if keeps_rates else {"lr": "search"}) | _seeds_for_experiment(section, seeds)
    elif seeds > DEFAULT_MAX_SEEDS or (seeds and arguments != _without(arguments, "max_seeds")):
        changes["max_seeds"] = seeds
    changes |= {key: value for key in ("metric", "margin") if (value := getattr(request, key)) != "auto"}
    contenders = [contender for verdict in verdicts for contender in verdict.comparison.contenders]
    if not all(_was_asked_for(each, tuple(command), request) for each in contenders):
        for key in section.compared:
            changes[key] = ",".join(dict.fromkeys(spelt(each.best.identity.get(key)) for each in contenders))
    arguments = [*_without(arguments, *changes), *(f"{key}={value}" for key, value in changes.items())]
    if request.compare != "norm" and not any(argument.startswith("--compare") for argument in arguments):
        arguments += ["--compare", request.compare]
    return ["compare", *arguments]


def _seeds_for_experiment(section: Section, seeds: int) -> dict[str, object]:
    """A stage that starts each seed from weights of its own needs the seeds given."""
    if any(len({run.run.settings.init_from for run in cell.runs}) > 1 for cell in section.cells):
        return {"seed": f"range({max(seeds, *(len(cell.runs) for cell in section.cells))})"}
    return {"seed": "auto", "max_seeds": max(seeds, DEFAULT_MAX_SEEDS)}


def _was_asked_for(contender: Contender[Cell], command: tuple[str, ...], request: Request) -> bool:
    asked = request.run_ids if command == request.command else ()
    return any(run.run.command == command or run.run.run_id in asked for cell in contender.grid for run in cell.runs)


def _wider_grids(section: Section) -> Iterator[Note]:
    """Only the rate can be searched, so other tuned settings get a longer list."""
    contenders = [contender for comparison in section.comparisons for contender in comparison.contenders]
    for key in (key for key in section.tuned if key != "lr"):
        flagged = {each: beyond for each in contenders if (beyond := grid_edge(each.grid, each.best, key))}
        for command, alike in grouped(flagged, lambda contender: contender.best.run.command).items():
            tried = _numbers([cell for contender in alike for cell in contender.grid], key)
            values = sorted({*tried, *(flagged[contender] for contender in alike)})
            wider = f"{key}={','.join(map(spelt, values))}"
            yield Note(
                f"The best {key} of {section.in_prose(each.name for each in alike)} is at the edge of the grid, so a "
                "better one may lie outside it. This extends the grid and trains only the new runs:",
                shell_command([*_without(command, key), wider]) if command and not is_from_python(command) else wider,
            )


def _without(arguments: Sequence[str], *keys: str) -> list[str]:
    return [argument for argument in arguments if argument.lstrip("+").partition("=")[0] not in keys]

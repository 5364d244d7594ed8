"""The tables that show a verdict: the ranking, all settings at a glance, and all pairs."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import combinations
from typing import Any

from normlab.analysis.cells import Cell
from normlab.analysis.sections import Section
from normlab.analysis.standings import Contender, place_of
from normlab.analysis.tuning import learns
from normlab.analysis.verdicts import Verdict
from normlab.analysis.wording import briefly, heading, listed, signed, significant
from normlab.phrases import capitalized
from normlab.report.content.next_steps import grid_edge
from normlab.report.content.table_spec import (
    SETTING,
    Column,
    Row,
    Table,
    contender_column,
    contender_row,
    integer,
    score_column,
    with_interval,
)
from normlab.store.metrics import METRICS


def ranking(verdict: Verdict) -> Table:
    """The table behind a verdict. Rows hold raw values, shares as fractions; columns say how they read."""
    section, comparison, metric = verdict.section, verdict.comparison, verdict.section.metric
    beside = [METRICS[name] for name in section.data.metrics[:2] if name != metric.name][:1]
    rows: list[Row] = []
    for contender in comparison.contenders:
        cell = contender.best
        row = contender_row(comparison, contender) | with_interval(metric.name, contender.score)
        row |= {key: _tuned_value(contender, key) for key, _ in cell.levels(section.tuned)}
        if contender.same_as is None and (gap := verdict.gap(contender)):
            row |= with_interval("gap", gap)
        row |= {other.name: cell.scores(cell.split, other).mean for other in beside}
        row |= {"trivial": section.trivial(cell), "seeds": contender.seeds, "diverged": cell.diverged or None}
        rows.append(
            row | _as_text_measures(section, contender.score.mean) | {"place": verdict.place_in_table(contender)}
        )
    trivial = {each.name: section.trivial(comparison.leader.best, each.name) for each in (metric, *beside)}
    footer = {"contender": "(trivial)"} | trivial | _as_text_measures(section, trivial[metric.name])
    columns = [
        contender_column(section),
        *(Column(key, f"best {key}") for key in section.tuned),
        score_column(metric.name, heading(metric, section.split_name), metric),
        Column("gap", "gap to best", partial(signed, metric), interval=True),
        *(score_column(other.name, heading(other, ""), other, interval=False) for other in beside),
        Column("bits", "bits", "{:.3f}".format, better=-1),
        Column("perplexity", "perplexity", significant, better=-1),
        Column("seeds", "seeds", integer),
        Column("diverged", "diverged", integer),
        Column("place", "verdict"),
    ]
    title = capitalized(" at ".join(filter(None, [f"{section.score_label} by {section.compare}", comparison.label])))
    tuning = f", each at its best {listed(section.tuned)} on validation" if section.tuned else ""
    note = f"Means over seeds{tuning}, with 95% intervals. A gap's interval is paired, and corrected for several tests."
    return Table("ranking", title, note, columns, rows, [footer])


def overview(section: Section) -> Table | None:
    """All settings at a glance, with whichever are fewer across the top: the contenders or the settings."""
    if len(section.comparisons) < 2:
        return None
    metric = section.metric
    entries = [(each.label, contender.name, contender) for each in section.comparisons for contender in each.contenders]
    names = [name for name in section.names if any(name == entry[1] for entry in entries)]
    side, across = SETTING, names
    if len(names) > max(len(section.comparisons), 6):
        entries = [(name, label, contender) for label, name, contender in entries]
        entries.sort(key=lambda entry: -entry[2].merit)
        side, across = contender_column(section), [comparison.label for comparison in section.comparisons]
    rows: dict[str, dict[str, Any]] = {}
    for row, column, contender in entries:
        rows.setdefault(row, {side.key: row})[f"{metric.name} of {column}"] = contender.score.mean
    columns = [side, *(score_column(f"{metric.name} of {name}", name, metric, interval=False) for name in across)]
    title = capitalized(f"{heading(metric, section.split_name)}, by setting")
    return Table("overview", title, "", columns, list(rows.values()), rivals_share=None if side is SETTING else ())


def pairs(section: Section, verdicts: Sequence[Verdict]) -> Table:
    readings = {"behind": "first is ahead", "tied": "tied", "open": "open"}
    rows: list[Row] = []
    for verdict in verdicts:
        standing = verdict.comparison.standing
        for first, second in combinations([standing.leader, *standing.rivals], 2):
            lead = standing.lead(first, second)
            if math.isfinite(lead.low):
                row = {"setting": verdict.comparison.label, "first": first.name, "second": second.name}
                rows.append(row | with_interval("lead", lead) | {"place": readings[place_of(lead, standing.margin)]})
    columns = [
        SETTING,
        Column("first", "first"),
        Column("second", "second"),
        Column("lead", "first is better by", partial(signed, section.metric), interval=True),
        Column("place", "verdict"),
    ]
    note = "These are the verdict's own intervals, at the same level for every pair of one setting."
    return Table("pairs", "All pairs", note, columns, rows)


def _tuned_value(contender: Contender[Cell], key: str) -> str:
    """A twin is not tuned, since another contender stands for it. Where all values fail alike, none is the best."""
    value = briefly(contender.best.identity[key])
    if contender.same_as or not grid_edge(contender.grid, contender.best, key):
        return value
    return f"{value} (edge)" if learns(contender.best) else "all fail"


def _as_text_measures(section: Section, loss: float) -> dict[str, float]:
    """A language model's loss, in nats, as bits per character and as perplexity."""
    if section.data.task != "language":
        return {}
    return {"bits": loss / math.log(2), "perplexity": math.exp(min(loss, 700))}

"""Reading a table's file into named columns, past the titles, empty rows and totals that spreadsheets add."""

import csv
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd
import pyarrow
from pyarrow import parquet

from normlab.data.archive import require_memory
from normlab.data.encoding import DecimalMark
from normlab.data.table.cells import EMPTY, ZERO_PADDED, spell
from normlab.data.table.charset import find_charset
from normlab.data.table.header import Head, Rows, find_head, row_that_names
from normlab.data.table.names import Column, folded, unique_names
from normlab.data.table.numbers import find_decimal_mark
from normlab.errors import UsageError, one_line

_HEAD_ROWS = 300  # in which the header and the decimal mark are looked for
_MOST_FOOTER_ROWS = 10
# Where several fit, the earlier one separates and the later is part of a cell.
SEPARATORS = {"tab": "\t", "semicolon": ";", "comma": ",", "bar": "|"}
_TOTAL = re.compile(r"(grand )?(totals?|sum|average|mean|summe|gesamt|totale|totaal|合計|合计|итого):?", re.IGNORECASE)
_SMALLER = "use fewer rows or columns"


@dataclass(frozen=True)
class Table:
    frame: pd.DataFrame  # indexed by the rows' numbers, as a spreadsheet shows them
    decimal: DecimalMark
    has_header: bool = True
    notes: tuple[str, ...] = ()

    @property
    def names(self) -> list[str]:
        return list(self.frame.columns)


@dataclass(frozen=True)
class TableReader:
    named: Sequence[Column]  # columns that the header should have, which helps to find it
    separator: str | None = None  # as the user gave it
    decimal: DecimalMark | None = None  # likewise
    usual_decimal: DecimalMark | None = None  # that of the training file, when another is read

    def read(self, path: Path) -> Table:
        match path.suffix.lower():
            case ".parquet" | ".pq":
                return self._read_parquet(path)
            case ".xlsx" | ".xlsm":
                return _without_footer(self._read_workbook(path))
            case ".npz":
                raise UsageError("holds arrays, not a table; use data=arrays")
            case ".xls" | ".ods" | ".numbers" | ".json" | ".jsonl" | ".gz" | ".zip":
                raise UsageError("is in none of the formats that are read: CSV, TSV, Parquet and xlsx; save it as one")
            case _:
                return _without_footer(self._read_text(path))

    def from_frame(self, frame: pd.DataFrame) -> Table:
        frame = frame.set_axis(unique_names(frame.columns), axis="columns").set_axis(range(1, len(frame) + 1))
        return Table(frame, self._decimal_mark(frame.head(_HEAD_ROWS).to_numpy(object).tolist()))

    def _decimal_mark(self, rows: Sequence[Sequence[Any]], separator: str | None = None) -> DecimalMark:
        cells = (cell for row in rows for cell in row if isinstance(cell, str))
        return self.decimal or find_decimal_mark(cells, separator, self.usual_decimal)

    def _read_parquet(self, path: Path) -> Table:
        try:
            with path.open("rb") as file:
                metadata = parquet.read_metadata(file)
                require_memory(2 * 8 * metadata.num_rows * metadata.num_columns, _SMALLER)
                return self.from_frame(pd.read_parquet(file))
        except pyarrow.ArrowException as error:
            raise UsageError("is cut off, damaged or not a Parquet file") from error

    def _read_workbook(self, path: Path) -> Table:
        require_memory(20 * path.stat().st_size, _SMALLER)  # it is compressed, and each cell becomes a Python object
        try:
            sheets = pd.read_excel(
                path, None, header=None, dtype=object, keep_default_na=False, na_values=[""], engine="openpyxl"
            )
        except (BadZipFile, KeyError, SyntaxError) as error:
            raise UsageError("is cut off, damaged or not an xlsx workbook") from error
        rows = {name: _as_rows(sheet.head(_HEAD_ROWS)) for name, sheet in sheets.items()}
        with_target = [name for name in sheets if row_that_names(self.named, rows[name]) is not None]
        name = with_target[0] if with_target else max(sheets, key=lambda name: sheets[name].size)
        head = find_head(rows[name], self.named)
        body = sheets[name].iloc[head.skipped :]
        decimal = self._decimal_mark(body.head(_HEAD_ROWS).to_numpy().tolist())
        notes = (f"the sheet '{name}' is read",) if len(sheets) > 1 else ()
        return _named(body.reset_index(drop=True).infer_objects(), head, decimal, notes)

    def _read_text(self, path: Path) -> Table:
        require_memory(3 * path.stat().st_size, _SMALLER)
        encoding, notes = find_charset(path)
        try:
            with path.open(encoding=encoding) as file:
                lines = list(islice(file, _HEAD_ROWS))
            separator = self.separator or _find_separator(lines)
            rows = [
                [cell.strip() for cell in row] for row in csv.reader(lines, delimiter=separator, skipinitialspace=True)
            ]
            head = find_head(rows, self.named)
            self._require_separated_header(rows, head, separator)
            decimal = self._decimal_mark(rows[head.skipped :], separator)
            # A column may come as numbers in one part of the file and as text in another, which `cells` sorts out.
            with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
                body = pd.read_csv(
                    path,
                    encoding=encoding,
                    sep=separator,
                    decimal=decimal,
                    header=None,
                    names=range(max(map(len, rows))),
                    dtype=dict.fromkeys(_zero_padded(rows[head.skipped :]), str),
                    skiprows=head.skipped,
                    skip_blank_lines=False,  # which keeps the rows' numbers
                    skipinitialspace=any(f"{separator} " in line for line in lines),  # which is slow
                    keep_default_na=False,
                    na_values=EMPTY,
                )
        except (csv.Error, pd.errors.ParserError, UnicodeDecodeError) as error:
            cause = one_line(error).rpartition("error: ")[2]
            raise UsageError(f"cannot be read as CSV ({cause}); save it again from a spreadsheet") from error
        return _named(body, head, decimal, notes)

    def _require_separated_header(self, rows: Rows, head: Head, separator: str) -> None:
        """Under the wrong separator, the header is one cell and passes for a title."""
        names = [folded(name) for name in self.named if isinstance(name, str)]
        titles = folded(" ".join(row[0] for row in rows[: head.skipped] if len(row) == 1))
        if names and all(name in titles for name in names) and row_that_names(self.named, rows) is None:
            raise UsageError(
                f"seems to have {separator!r} between its cells, but its header does not; "
                "set data.separator=comma, semicolon, tab or bar"
            )


def _find_separator(lines: Sequence[str]) -> str:
    filled = [line for line in lines if line.strip()][:60]
    if not filled:
        raise UsageError("is empty")
    sniffer = csv.Sniffer()
    sniffer.preferred = list(SEPARATORS.values())
    below_titles = "".join(filled[len(filled) // 3 :])
    try:
        return sniffer.sniff(below_titles, "".join(SEPARATORS.values())).delimiter
    except csv.Error as error:
        raise UsageError(
            "has no comma, semicolon, tab or bar that separates each row into as many cells; "
            "if it has more than one column, set data.separator=comma, semicolon, tab or bar"
        ) from error


def _zero_padded(rows: Rows) -> set[int]:
    """The columns with codes such as 007, which pandas would turn into numbers."""
    return {position for row in rows for position, cell in enumerate(row) if re.fullmatch(ZERO_PADDED, cell)}


def _as_rows(frame: pd.DataFrame) -> Rows:
    return [[spell(cell).strip() for cell in row] for row in frame.to_numpy(object, na_value="")]


def _named(body: pd.DataFrame, head: Head, decimal: DecimalMark, notes: tuple[str, ...]) -> Table:
    """Give the rows their numbers and the columns their names, and leave out those that hold nothing at all."""
    body.index = pd.RangeIndex(head.skipped + 1, head.skipped + 1 + len(body))
    filled = np.array([cells.notna() for _, cells in body.items()])  # (columns, rows)
    if len(beyond := np.flatnonzero(filled[len(head.names) :].any(axis=0))):
        raise UsageError(
            f"row {head.skipped + 1 + beyond[0]} has more cells than the {len(head.names)} of the first row; "
            "put cells that contain the separator in quotes"
        )
    body = body.iloc[:, : len(head.names)].set_axis(unique_names(head.names), axis="columns")
    empty = [at for at, name in enumerate(head.names) if not (name and head.is_header) and not filled[at].any()]
    if not (is_row := np.asarray(filled.any(axis=0))).all():
        body = body[is_row]
    return Table(body.drop(columns=body.columns[empty]), decimal, head.is_header, notes + head.notes)


def _without_footer(table: Table) -> Table:
    frame, notes = table.frame, list(table.notes)
    for _ in range(_MOST_FOOTER_ROWS):
        if len(frame) < 2 or not _ends_in_footer(frame):
            break
        notes.append(f"row {frame.index[-1]} is left out as a total or a remark")
        frame = frame.iloc[:-1]
    return replace(table, frame=frame, notes=tuple(notes))


def _ends_in_footer(frame: pd.DataFrame) -> bool:
    """Whether the last row is a total, or a remark that fills one cell. A word that recurs above it is a category."""
    last = frame.iloc[-1].dropna()
    is_remark = len(last) == 1 < frame.shape[1]
    return any(
        (is_remark or _TOTAL.fullmatch(cell.strip())) and (frame[name] == cell).sum() == 1
        for name, cell in last.items()
        if isinstance(cell, str)
    )

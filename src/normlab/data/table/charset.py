"""Which encoding a table's text file is read in."""

import math
import re
from pathlib import Path
from typing import NamedTuple

import charset_normalizer

from normlab.errors import UsageError

# The first that fits is taken. The library's own ranking is for prose, and can prefer "KÃ¶ln" to "Köln" in a table.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# Nearly any bytes fit Windows-1252. Most Western text scores below this for odd characters, and other scripts above.
_MOST_CHAOS = 0.5
_ACCENTED_WORD = re.compile(r"[A-Za-z]{0,20}[^\x00-\x7f]\w{0,20}")
_WAY_OUT = "save it as CSV in UTF-8"


class Charset(NamedTuple):
    codec: str
    notes: tuple[str, ...] = ()


def find_charset(path: Path) -> Charset:
    matches = charset_normalizer.from_path(
        path, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    match = min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    if match is None or (match.encoding == "cp1252" and match.chaos > _MOST_CHAOS):
        raise UsageError(f"is binary, or text in an encoding that is not read; {_WAY_OUT}")
    if "\0" in str(match):
        raise UsageError(f"has a zero byte, so it is binary, damaged, or UTF-16 without a byte-order mark; {_WAY_OUT}")
    if match.encoding != "cp1252":
        return Charset("utf-8-sig" if match.encoding == "utf_8" else match.encoding)
    if not match.raw.decode("utf-8", "ignore").isascii():  # one word would become two categories
        raise UsageError(f"mixes UTF-8 with another encoding; {_WAY_OUT}")
    word = next(_ACCENTED_WORD.finditer(str(match)))[0]
    return Charset("cp1252", (f"the file is read as Windows-1252; if {word!r} is garbled, {_WAY_OUT}",))

"""Receipts as CSV, a row for each, in which no cell can become a formula. No I/O."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator

from surefoot.receipts.records import Record, utc

COLUMNS = (
    *("id", "started_at", "finished_at", "engine", "operation", "recipe_key", "action"),
    *("conversation", "standing", "outcome", "summary", "code", "reason", "failed_command"),
    *("file_count", "files", "pre_run_hash", "post_run_hash", "receipt_hash"),
)
# Excel holds 32,767 UTF-16 units in a cell, and starts a new cell with the rest.
_CELL_CHARACTERS = 16_000
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff]")
# Where the list separator is a semicolon, a spreadsheet starts a cell after each, quoted or not.
_BEFORE_FORMULA = re.compile(r'(?:^|(?<=;))(?=[\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])')


def row(record: Record) -> dict[str, str]:
    computed = {
        "started_at": utc(record.started_at),
        "finished_at": record.finished_at and utc(record.finished_at),
        "file_count": len(record.files or ()),
        "files": record.files or None,
        **{name: record.detail(name) for name in ("action", "conversation", "code")},
    }
    return {
        name: as_text(computed[name] if name in computed else getattr(record, name))
        for name in COLUMNS
    }


def as_text(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)


def csv_lines(records: Iterable[Record]) -> Iterator[str]:
    yield _line(COLUMNS)
    for record in records:
        yield _line(map(_cell, row(record).values()))


def _line(cells: Iterable[str]) -> str:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="\n").writerow(cells)
    return text.getvalue()


def _cell(text: str) -> str:
    text = _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text[: _CELL_CHARACTERS + 1])
    text = _BEFORE_FORMULA.sub("'", text)
    return text if len(text) <= _CELL_CHARACTERS else f"{text[:_CELL_CHARACTERS]} [cut]"

"""Receipts as an OCEL 2.0 event log in JSON. No I/O."""

import json
from collections.abc import Callable, Iterable, Iterator

from surefoot.core.events import Body
from surefoot.receipts.records import Record, Stage, utc
from surefoot.receipts.table import COLUMNS, as_text, row

_OPERATION = "operation"
# The others are related objects, or the times of events.
_ATTRIBUTES = [
    name
    for name in COLUMNS
    if name not in ("id", "started_at", "finished_at", "files", "file_count")
]
_ON_FILES = ("FILES_CHANGED", "FILES_RESTORED")


def json_lines(records: Callable[[], Iterable[Record]]) -> Iterator[str]:
    """Reads the records twice. It remembers only the objects that operations share."""
    log = _Log()
    yield "{\n"
    yield from _array("events", (event for each in records() for event in log.events(each)))
    yield from _array("objects", log.objects(records()))
    yield from _array("eventTypes", _types(log.event_types))
    yield from _array("objectTypes", _types(log.object_types()), end="")
    yield "}\n"


class _Log:
    def __init__(self) -> None:
        self.event_types: dict[str, set[str]] = {}
        self._shared: dict[str, str] = {}  # the type of each id

    def events(self, record: Record) -> Iterator[Body]:
        stages = record.events or [_only_stage(record)]
        common = {_id(_OPERATION, record.id): _OPERATION}
        for type_, name in (
            ("recipe", record.recipe_key),
            ("action", record.detail("action")),
            ("conversation", record.detail("conversation")),
        ):
            if name:
                common[self._share(type_, name)] = type_
        changes = record.changes()
        files = {self._share("file", p): changes.get(p, "target") for p in record.files or ()}
        has_file_stage = any(stage.activity in _ON_FILES for stage in stages)
        for number, stage in enumerate(stages, 1):
            related = {
                self._share(each.type, each.id): each.type
                for each in stage.objects or ()
                if each.id is not None and (each.type, each.id) != (_OPERATION, record.id)
            }
            on_files = stage.activity in _ON_FILES if has_file_stage else number == len(stages)
            related |= common | files if on_files else common
            attributes = {_text(k): _text(v) for k, v in (stage.attributes or {}).items()}
            self.event_types.setdefault(_text(stage.activity), set()).update(attributes)
            yield {
                "id": _text(f"{record.id}.{number}"),
                "type": _text(stage.activity),
                "time": utc(stage.time),
                "attributes": [{"name": k, "value": v} for k, v in attributes.items()],
                "relationships": [
                    {"objectId": id_, "qualifier": _text(role)} for id_, role in related.items()
                ],
            }

    def objects(self, records: Iterable[Record]) -> Iterator[Body]:
        for record in records:
            id_, cells = _id(_OPERATION, record.id), row(record)
            self._shared.pop(id_, None)  # another receipt's event may have named it
            attributes = [
                {"name": name, "time": cells["started_at"], "value": _text(cells[name])}
                for name in _ATTRIBUTES
                if cells[name]
            ]
            yield {"id": id_, "type": _OPERATION, "attributes": attributes, "relationships": []}
        for id_, type_ in self._shared.items():
            yield {"id": id_, "type": type_, "attributes": [], "relationships": []}

    def object_types(self) -> dict[str, set[str]]:
        return {type_: set() for type_ in self._shared.values()} | {_OPERATION: set(_ATTRIBUTES)}

    def _share(self, type_: str, name: object) -> str:
        id_ = _id(type_, name)
        self._shared[id_] = _text(type_)
        return id_


def _only_stage(record: Record) -> Stage:
    """For a receipt that lists no events, such as an action's."""
    name = f"{record.operation or 'operation'} {record.outcome or record.standing or 'unknown'}"
    activity = name.upper().replace(" ", "_").replace("-", "_")
    return Stage(activity, record.finished_at or record.started_at)


def _id(type_: str, name: object) -> str:
    return _text(f"{type_}:{name}")  # ids are unique across types


def _text(value: object) -> str:
    """Few readers take the lone surrogates of a file name that is not UTF-8."""
    return as_text(value).encode(errors="backslashreplace").decode()


def _types(attributes: dict[str, set[str]]) -> Iterator[Body]:
    for name, names in attributes.items():
        yield {"name": name, "attributes": [{"name": n, "type": "string"} for n in sorted(names)]}


def _array(name: str, items: Iterable[Body], end: str = ",") -> Iterator[str]:
    yield f'"{name}": [\n'
    for index, item in enumerate(items):
        yield f"{',' if index else ' '}{json.dumps(item)}\n"
    yield f"]{end}\n"

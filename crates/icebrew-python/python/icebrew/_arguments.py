"""Python's values, as the native module takes them."""

import json
import re
from collections.abc import Callable, Iterable
from datetime import date, timedelta
from typing import Any

from icebrew.errors import UsageError

Day = date | str
Names = str | Iterable[str]


def to_json(value: object) -> str:
    return json.dumps(value, default=text)


def text(value: object) -> str:
    if isinstance(value, timedelta):
        return f"{value // timedelta(microseconds=1)}us"
    return value.isoformat() if isinstance(value, date) else str(value)


def optional_text(value: object) -> str | None:
    return None if value is None else text(value)


def names(given: Names) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def days(start: Day | None, end: Day | None, day: Day | None = None) -> dict[str, str | None]:
    if day is not None and (start, end) != (None, None):
        raise UsageError("give `day`, or `start` and `end`")
    # pandas has no days, only their midnights.
    first, last = (
        None if each is None else text(each).removesuffix("T00:00:00") for each in (day or start, day or end)
    )
    return {"from": first, "to": last}


def versioned(name: str, version: int | str | None) -> str:
    if version is None:
        return name
    suffix = f"_v{str(version).removeprefix('v')}"
    if re.search(r"_v\d+$", name) and not name.endswith(suffix):
        raise UsageError(f"`{name}` is not version {version}")
    return name.removesuffix(suffix) + suffix


def opener(frame: Any) -> tuple[Callable[[], object], bool]:
    """What gives the frame's rows at each call, and whether it does so only once, as a stream may run dry."""
    library, kind = type(frame).__module__.partition(".")[0], type(frame).__name__
    if library == "pandas" and kind == "DataFrame":
        import pyarrow as pa

        frame = pa.Table.from_pandas(frame, preserve_index=any(frame.index.names))
    elif library == "polars" and kind == "LazyFrame":
        frame = frame.collect()
    elif library == "pyspark":
        # Its own stream fails on timestamps.
        frame = frame.toArrow()
    if not hasattr(frame, "__arrow_c_stream__"):
        raise UsageError(f"a {kind} is no frame of pandas, Polars, PyArrow, DuckDB or PySpark")
    if library in ("pandas", "polars", "pyspark", "icebrew") or kind in ("Table", "RecordBatch", "DuckDBPyRelation"):
        return lambda: frame, False
    unread = [frame]

    def once() -> object:
        if not unread:
            raise UsageError(f"a {kind} can be read only once; keep the result of `to_arrow()`")
        return unread.pop()

    return once, True

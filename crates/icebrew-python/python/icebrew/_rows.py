import json
from collections.abc import Iterator
from contextlib import contextmanager
from html import escape
from os import PathLike, getpid
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from icebrew._native import Rows as NativeRows
from icebrew.errors import UsageError

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl
    import pyarrow as pa

_SHOWN_ROWS, _SHOWN_CHARACTERS = 10, 40


class Rows:
    """A result that is computed as it is read, each time, from the snapshots of the call that made it.

    Anything that takes an Arrow stream takes it: `pyarrow.table(rows)`, `polars.DataFrame(rows)`, or DuckDB by name.
    """

    def __init__(self, native: NativeRows, is_read_once: bool = False) -> None:
        self._rows, self._process, self._is_read_once = native, getpid(), is_read_once

    @property
    def _native(self) -> NativeRows:
        if self._process != getpid():
            raise UsageError("rows cannot be read after a fork; ask the project for them again")
        return self._rows

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._native.capsule(None)

    def batches(self) -> Iterator["pa.RecordBatch"]:
        """The rows, without holding them all in memory."""
        with self._reader() as reader:
            yield from reader

    def to_arrow(self) -> "pa.Table":
        """All rows, as a PyArrow table."""
        with self._reader() as reader:
            return reader.read_all()

    def to_pandas(self) -> "pd.DataFrame":
        """All rows. Whole numbers get pandas' nullable types, since a float would change a large id."""
        import pandas as pd
        import pyarrow as pa

        return self.to_arrow().to_pandas(types_mapper={pa.int64(): pd.Int64Dtype(), pa.int32(): pd.Int32Dtype()}.get)

    def to_polars(self) -> "pl.DataFrame":
        """All rows, as a Polars frame."""
        import polars as pl

        return pl.DataFrame(self.to_arrow())

    def to_spark(self, spark: Any) -> Any:
        """All rows, as a frame of the PySpark 4 session `spark`."""
        return spark.createDataFrame(self.to_arrow())

    def write(self, file: str | PathLike[str]) -> None:
        """Streams the rows to a .parquet, .csv, .jsonl or .json file, here or on remote storage."""
        self._native.write(file)

    def head(self, count: int = _SHOWN_ROWS) -> "pa.Table":
        """The first rows."""
        import pyarrow as pa

        with self._reader(count) as reader:
            batches: list[pa.RecordBatch] = []
            while sum(map(len, batches)) < count and (batch := next(reader, None)) is not None:
                batches.append(batch)
            return pa.Table.from_batches(batches, reader.schema).slice(0, count)

    @contextmanager
    def _reader(self, limit: int | None = None) -> Iterator["pa.RecordBatchReader"]:
        import pyarrow as pa

        stream = SimpleNamespace(__arrow_c_stream__=lambda requested_schema=None: self._native.capsule(limit))
        try:
            with pa.RecordBatchReader.from_stream(stream) as reader:
                yield reader
        except pa.ArrowException as untyped:
            try:
                self._native.raise_failure()
            except BaseException as typed:
                raise typed from None
            raise untyped

    def _cells(self) -> list[list[str]]:
        head = self.head(0 if self._is_read_once else _SHOWN_ROWS + 1)
        columns = [[_cell(value) for value in column.to_pylist()[:_SHOWN_ROWS]] for column in head.columns]
        more = [["…"] * head.num_columns] if len(head) > _SHOWN_ROWS else []
        return [[_cell(name) for name in head.column_names], *map(list, zip(*columns, strict=True)), *more]

    def __repr__(self) -> str:
        cells = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)

    def _repr_html_(self) -> str:
        header, *rows = self._cells()

        def line(tag: str, cells: list[str]) -> str:
            return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

        return (
            f"<table><thead>{line('th', header)}</thead><tbody>{''.join(line('td', r) for r in rows)}</tbody></table>"
        )


class TrainingSet(Rows):
    """One row for each label, in the labels' order: their columns, then the features."""

    @property
    def reports(self) -> list[dict[str, Any]]:
        """Each set's match rate and the age of its values. They are complete once the rows have been read."""
        return list(json.loads(self._native.reports()))

    def pin(self) -> dict[str, Any]:
        """Keeps the snapshots from expiring, and returns the manifest with which `join` gives these rows again."""
        return dict(json.loads(self._native.pin()))


def _cell(value: object) -> str:
    text = "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(value)[: _SHOWN_CHARACTERS + 1])
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[: _SHOWN_CHARACTERS - 1]}…"

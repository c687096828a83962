"""Promise 6: other engines read every table, and icebrew reads their tables and files as sources."""

import datetime
import decimal
import json

import duckdb
import numpy
import polars
import pyarrow as pa
import pyarrow.parquet as pq
from conftest import clickhouse
from pyiceberg.expressions import EqualTo, IsNaN

VISITS = """
    parsers {
      at_v1 { path = at, type = timestamp }
      url_v1 { path = "body.url", type = string }
      price_v1 { path = "body.price", type = "decimal(9,2)" }
      tags_v1 { path = "body.tags", type = "list<string>" }
      score_v1 { path = "body.score", type = string, sql = "value::DOUBLE" }
    }
    actions.visit_v1 {
      source = web, time = at
      columns { at = at_v1, url = url_v1, price = price_v1, tags = tags_v1, score = score_v1 }
    }"""
FILES = 'sources.web.path = "raw/{{ ds }}/*"' + VISITS


def visit(day, **body):
    return json.dumps({"at": f"{day}T12:00:00Z", "body": body}) + "\n"


def test_every_table_of_the_sample_reads_alike_after_replaced_days(project):
    project.call("init", project.folder, "--events", "3000", "--days", "3")
    project.run()
    (project.folder / "raw/2026-01-06/events-0.jsonl").write_text("\n")
    project.run()
    project.run("--rebuild", "--from", "2026-01-05", "--to", "2026-01-05")
    catalog = project.catalog()
    names = [name for namespace in catalog.list_namespaces() for name in catalog.list_tables(namespace)]
    assert len(names) == 12
    for name in names:
        table = catalog.load_table(name)
        [(rows,)] = project.sql(f"SELECT count(*) FROM {'.'.join(name)}")
        assert table.format_version == 2
        assert table.scan().to_arrow().num_rows == rows > 0
        # The first comes from the snapshot's summary, and the second from the files.
        assert clickhouse(table, "count()") == clickhouse(table, "sum(ignore(*) + 1)") == str(rows)
        for snapshot in table.snapshots():
            assert table.scan(snapshot_id=snapshot.snapshot_id).count() == int(snapshot.summary["total-records"])


def test_bounds_let_other_engines_find_long_strings_decimals_and_nan(project):
    urls = [f"https://example.com/{'ü' * 100}/{number}" for number in range(3)]
    lines = [visit("2026-01-05", url=url, price=-1.5 + n, tags=["a", None], score=n) for n, url in enumerate(urls)]
    project.write("raw/2026-01-05/a.jsonl", "".join(lines) + visit("2026-01-05", score="NaN"))
    project.write("icebrew.conf", FILES)
    project.run()
    table = project.catalog().load_table("actions.visit_v1")
    for n, url in enumerate(urls):
        [row] = table.scan(EqualTo("url", url)).to_arrow().to_pylist()
        assert (row["price"], row["tags"]) == (decimal.Decimal("-1.5") + n, ["a", None])
        assert table.scan(EqualTo("price", decimal.Decimal("-1.50") + n)).count() == 1
    assert table.scan(IsNaN("score")).count() == 1
    assert not list(table.scan(EqualTo("price", decimal.Decimal("0.51"))).plan_files())


def test_an_added_column_and_a_changed_layout_read_in_pyiceberg(project):
    project.write("raw/2026-01-05/a.jsonl", visit("2026-01-05", url="a", price=1, seen="2026-01-04T00:00:00Z"))
    project.write("icebrew.conf", FILES)
    project.run()
    project.write(
        "definitions/change.conf",
        """parsers { seen_v1 { path = "body.seen", type = timestamp }, price_v1.type = long }
        actions.visit_v1 { time = seen, columns.seen = seen_v1, sort = [url] }""",
    )
    project.run("--rebuild")
    table = project.catalog().load_table("actions.visit_v1")
    [row] = table.scan().to_arrow().to_pylist()
    assert (row["price"], row["seen"].day) == (1, 4)
    assert table.scan(snapshot_id=table.history()[0].snapshot_id).to_arrow()["price"].to_pylist() == [
        decimal.Decimal(1)
    ]


def raw_rows(day, *urls):
    at = datetime.datetime(2026, 1, day, 12, tzinfo=datetime.UTC)
    return pa.Table.from_pylist([{"at": at, "dt": at.date(), "body": json.dumps({"url": url})} for url in urls])


def test_a_pyiceberg_table_of_json_text_is_a_source(project):
    catalog = project.catalog()
    catalog.create_namespace("raw")
    table = catalog.create_table("raw.events", raw_rows(5, "a").schema)
    with table.update_spec() as spec:
        spec.add_identity("dt")
    table.append(pa.concat_tables([raw_rows(5, "a", "b"), raw_rows(6, "c")]))
    project.write("icebrew.conf", 'sources.web { table = "raw.events", arrival_day = dt }' + VISITS)
    project.run()

    table.append(raw_rows(6, "d"))
    table.delete(EqualTo("dt", "2026-01-05"))
    days = [(day["day"], day["state"]) for day in project.run()["tables"][0]["days"]]
    assert days == [("2026-01-05", "frozen"), ("2026-01-06", "built")]
    assert project.sql("SELECT url FROM actions.visit_v1 ORDER BY url") == [("a",), ("b",), ("c",), ("d",)]


def test_renamed_and_re_added_columns_of_another_engines_table_are_read_by_id(project):
    catalog = project.catalog()
    catalog.create_namespace("shop")
    rows = pa.Table.from_pylist([{"a": "first", "b": "second", "c": 3, "place": {"x": 1, "y": 2}}])
    table = catalog.create_table("shop.things", rows.schema)
    table.append(rows)
    for old, new in [("a", "spare"), ("b", "a"), ("spare", "b"), ("place.x", "z")]:
        table.update_schema().rename_column(old, new).commit()
    table.update_schema().delete_column("c").commit()
    table.update_schema().union_by_name(pa.schema([("c", pa.int64())])).commit()
    project.write("icebrew.conf", "name = reader")
    query = "SELECT a, b, c, place FROM shop.things WHERE a = 'second' AND place.z = 1"
    assert project.sql(query) == [("second", "first", None, {"z": 1, "y": 2})]


def test_parquet_files_are_a_source_and_spark_timestamps_are_instants(project):
    (project.folder / "raw/2026-01-05").mkdir(parents=True)
    pq.write_table(raw_rows(5, "a"), project.folder / "raw/2026-01-05/a.parquet")
    pq.write_table(raw_rows(5, "b"), project.folder / "raw/2026-01-05/b.parquet", flavor="spark", store_schema=False)
    project.write("icebrew.conf", 'timezone = "Asia/Tokyo"\n' + FILES)
    project.run()
    noon = "2026-01-05T21:00:00+09:00"
    assert project.sql("SELECT url, at FROM actions.visit_v1 ORDER BY url") == [("a", noon), ("b", noon)]


def test_exported_numbers_read_back_bit_for_bit_in_other_engines(project):
    chance, rows = numpy.random.default_rng(0), 700_001
    odd = numpy.array([0.0, -0.0, numpy.nan, numpy.inf, 5e-324])
    columns = {
        "odd": pa.array(chance.choice(odd, rows), mask=chance.random(rows) < 0.3),
        "nested": pa.array([{"a": 1, "b": 2.0}] * rows),
        "constant": pa.array(numpy.full(rows, 1.5)),
        "late": pa.array(chance.integers(0, 9000, rows) / 7, mask=numpy.arange(rows) < 300_000),
        "too_many": pa.array(numpy.where(chance.random(rows) < 0.5, 0.0, chance.random(rows))),
        "whole": pa.array(chance.integers(-(2**63), 2**63 - 1, rows), mask=chance.random(rows) < 0.1),
        "required": pa.array(chance.integers(0, 3, rows) / 1),
    }
    table = pa.table(columns, pa.schema([(name, values.type, name != "required") for name, values in columns.items()]))
    project.add("")
    pq.write_table(table, project.folder / "in.parquet")
    out = project.folder / "out.parquet"
    project.call("sql", "SELECT * FROM 'in.parquet'", "-o", out)
    for found in [
        pq.read_table(out),
        duckdb.read_parquet(str(out)).to_arrow_table(),
        polars.read_parquet(out).to_arrow(),
    ]:
        for name in columns.keys() - {"nested"}:
            own, expected = found[name].combine_chunks(), columns[name]
            assert own.is_null() == expected.is_null()
            assert own.drop_null().to_numpy().tobytes() == expected.drop_null().to_numpy().tobytes(), name

"""After every kind of change, PyIceberg and ClickHouse see icebrew's rows, and icebrew sees PyIceberg's."""

import json

import pyarrow as pa
import pytest
from conftest import clickhouse
from pyiceberg.transforms import BucketTransform

ROWS = """SELECT value AS id, (value % 7)::INT AS n, 'name ' || (value % 3) AS name,
    to_timestamp(1767650400 + value % 4 * 3600) AS at, named_struct('x', value::INT) AS p"""

CHANGES = [
    f"INSERT INTO s.t {ROWS} FROM range(100)",
    f"INSERT INTO s.t {ROWS} FROM range(100, 150)",
    ("tag", "early"),
    "DELETE FROM s.t WHERE n = 3",
    "UPDATE s.t SET n = n + 100, name = NULL WHERE id % 10 = 1",
    f"""MERGE INTO s.t USING ({ROWS} FROM range(140, 160)) s ON s.id = t.id
        WHEN MATCHED AND s.n = 0 THEN DELETE WHEN MATCHED THEN UPDATE SET n = -1 WHEN NOT MATCHED THEN INSERT *""",
    "DELETE FROM s.t WHERE at < '2026-01-06'",
    ("rewrite-manifests",),
    ("compact",),
    "ALTER TABLE s.t ALTER COLUMN n TYPE BIGINT",
    "ALTER TABLE s.t ADD COLUMNS (extra STRING, p.y INT)",
    "ALTER TABLE s.t RENAME COLUMN name TO label",
    "UPDATE s.t SET extra = 'e', p.y = 1, n = 5000000000 WHERE id < 20",
    "ALTER TABLE s.t DROP PARTITION FIELD bucket(2, id)",
    "ALTER TABLE s.t ADD PARTITION FIELD truncate(6, label)",
    "INSERT INTO s.t (id, n, label, at) VALUES (1000, 1, 'new', '2026-02-01'), (1001, 2, NULL, NULL)",
    "DELETE FROM s.t WHERE id IN (2, 6, 1000)",
    "ALTER TABLE s.t DROP COLUMN extra",
    ("compact", "--codec", "snappy"),
    ("rollback", "early"),
    "INSERT OVERWRITE s.t SELECT * FROM s.t WHERE id > 30",
    ("expire", "--keep", "1"),
    ("remove-orphans", "--older-than", "0s"),
    "TRUNCATE TABLE s.t",
]


@pytest.fixture(autouse=True)
def project_file(project):
    project.write("icebrew.conf", "name = tables")


def assert_all_agree(project, after):
    table = project.catalog().load_table("s.t")
    names = [field.name for field in table.schema().fields if field.name != "at"]
    ours = project.sql(f"SELECT {', '.join(names)} FROM s.t ORDER BY id")
    theirs = table.scan(selected_fields=names).to_arrow().sort_by("id").to_pylist()
    assert [tuple(row[name] for name in names) for row in theirs] == ours, after
    assert (
        table.scan("n > 2 AND id < 120").count()
        == project.sql("SELECT count(*) FROM s.t WHERE n > 2 AND id < 120")[0][0]
    )
    # ClickHouse shows the columns of the newest snapshot's time, so only those that keep their names are compared.
    numbers = clickhouse(table, "arraySort(groupArray((id, n)))")
    assert json.loads(numbers.strip('"').replace("(", "[").replace(")", "]")) == [list(row[:2]) for row in ours], after
    assert clickhouse(table, "count()") == str(len(ours)), after


@pytest.mark.parametrize("version, mode", [(2, "merge-on-read"), (2, "copy-on-write"), (1, "copy-on-write")])
def test_other_engines_read_every_kind_of_change(project, version, mode):
    modes = ", ".join(f"'write.{verb}.mode' = '{mode}'" for verb in ["delete", "update", "merge"])
    project.call(
        "sql",
        f"""CREATE TABLE s.t (id BIGINT, n INT, name STRING, at TIMESTAMP, p STRUCT<x: INT>) USING iceberg
            PARTITIONED BY (days(at), bucket(2, id)) TBLPROPERTIES ('format-version' = '{version}', {modes})""",
    )
    for change in CHANGES:
        project.call(*(["sql", change] if isinstance(change, str) else ["table", change[0], "s.t", *change[1:]]))
        assert_all_agree(project, change)
    table = project.catalog().load_table("s.t")
    assert table.scan(snapshot_id=table.snapshot_by_name("early").snapshot_id).count() == 150


def test_partition_values_of_every_type_mean_the_same_to_pyiceberg(project):
    values = {
        "DECIMAL(9, 2)": "-12.34",
        "DECIMAL(30, 4)": "12345678901234567890.1234",
        "UUID": "f79c3e09-677c-4bbd-a479-3f349cb785e7",
        "TIME": "22:31:08",
        "DATE": "1969-12-31",
        "TIMESTAMP": "1969-12-31T23:59:59+00:00",
        "TIMESTAMP_NTZ": "2017-11-16T22:31:08",
        "STRING": "é/ =",
    }
    for number, (kind, value) in enumerate(values.items()):
        plain = "" if kind == "UUID" else "c,"
        create = f"CREATE TABLE s.t{number} (c {kind}, d {kind}, n INT) PARTITIONED BY ({plain} bucket(1000, d))"
        project.call("sql", f"{create}; INSERT INTO s.t{number} VALUES ('{value}', '{value}', 1), (NULL, NULL, 2)")
        table = project.catalog().load_table(f"s.t{number}")
        assert len(list(table.scan(f"c = '{value}' AND d = '{value}'").plan_files())) == 1, kind
        assert sorted(table.scan().to_arrow()["n"].to_pylist()) == [1, 2], kind


def test_clickhouse_applies_our_position_deletes_to_nested_and_renamed_columns(project):
    project.call("sql", f"CREATE TABLE s.t AS {ROWS} FROM range(3); ALTER TABLE s.t RENAME COLUMN p.x TO z")
    project.call("sql", "ALTER TABLE s.t RENAME COLUMN name TO label; DELETE FROM s.t WHERE id <> 1")
    assert clickhouse(project.catalog().load_table("s.t"), "label, p.z") == '"name 1",1'


def test_pyicebergs_changes_to_our_table_are_read_and_built_upon(project):
    project.call("sql", f"CREATE TABLE s.t PARTITIONED BY (name) AS {ROWS} FROM range(50)")

    def rows(table, *ids):
        return pa.Table.from_pylist([{"id": id, "n": 9, "name": "name 0"} for id in ids], table.schema().as_arrow())

    changes = [
        lambda table: table.append(rows(table, 100, 101)),
        lambda table: table.delete("id < 5"),
        lambda table: table.overwrite(rows(table, 200), "id = 100"),
        lambda table: table.dynamic_partition_overwrite(rows(table, 300, 301)),
        lambda table: table.update_schema().add_column("more", table.schema().find_type("n")).commit(),
        lambda table: table.update_spec().add_field("id", BucketTransform(2)).commit(),
        lambda table: table.append(rows(table, 400, 401, 402)),
        lambda table: table.manage_snapshots().create_tag(table.current_snapshot().snapshot_id, "theirs").commit(),
        lambda table: table.maintenance.expire_snapshots().by_id(table.history()[0].snapshot_id).commit(),
    ]
    for number, change in enumerate(changes):
        change(project.catalog().load_table("s.t"))
        assert_all_agree(project, number)
        project.call("sql", f"UPDATE s.t SET n = n + 1 WHERE id % 9 = {number}")
        assert_all_agree(project, number)
    project.call("maintain")
    assert_all_agree(project, "maintain")
    assert project.sql("SELECT count(*) FROM s.t VERSION AS OF 'theirs' WHERE id >= 300") == [(5,)]

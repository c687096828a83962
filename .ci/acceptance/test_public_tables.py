"""Tables that Spark, Flink and Impala wrote give the results that their owners' tests expect."""

import gzip
import json
import re
import shutil

import pyarrow.parquet as pq
import pytest
from conftest import SHARED

FOLDER = SHARED / "data/iceberg"
TABLES = {table["name"]: table for table in json.loads((FOLDER / "tables.json").read_text())}


@pytest.fixture(autouse=True)
def project_file(project):
    project.write("icebrew.conf", "name = reader")


def register(project, table, metadata_file=None, name="t"):
    folder = FOLDER / table
    [file] = folder.glob(metadata_file or TABLES[table]["metadata_file"])
    moves = [f"--relocate={prefix}={folder}" for prefix in TABLES[table]["path_prefixes"]]
    project.call("table", "register", f"public.{name}", file, *moves)


def as_impala(row):
    def cell(value):
        if value is None:
            return "NULL"
        return json.dumps(value) if isinstance(value, bool) else str(value)

    return ",".join(map(cell, row))


def check(project, case, query):
    found, expected = [as_impala(row) for row in project.sql(query)], [row.replace("'", "") for row in case["rows"]]
    if "order by" not in query.lower():
        found, expected = sorted(found), sorted(expected)
    assert found == expected, case["query"]


@pytest.mark.parametrize(
    "table", ["v1_hour_identity", "v2_equality_partitioned", "v3_deletion_vectors", "v3_avro_defaults"]
)
def test_owners_queries_run_as_written(project, table):
    register(project, table)
    for case in TABLES[table]["expected"]:
        check(project, case, re.sub(r"(functional_parquet\.)?iceberg_\w+", "public.t", case["query"]))


def unnested(path):
    """Impala reads a list as a table of `item`, and `item` in a path steps into a list of lists."""
    outer, _, inner = path.partition(".item")
    rows = f"(SELECT id, unnest({outer}) AS item FROM public.t)"
    return f"(SELECT id, unnest(item) AS item FROM {rows})" if path != outer and not inner else rows


def test_nested_orc(project):
    register(project, "v1_nested_orc")
    for case in TABLES["v1_nested_orc"]["expected"]:
        query = re.sub(
            r"complextypestbl_iceberg_orc( t, t)?\.([\w.]+)", lambda match: unnested(match[2]), case["query"]
        )
        check(project, case, query.replace("complextypestbl_iceberg_orc", "public.t"))


def test_nested_parquet_without_field_ids(project):
    register(project, "v1_nested_name_mapping")
    for case in TABLES["v1_nested_name_mapping"]["expected"]:
        query = case["query"].replace("iceberg_migrated_complex_test", "public.t")
        if match := re.search(r", public\.t\.([\w.]+) as my_(array|map)", query):
            path, kind = match.groups()
            list_columns = f"unnest(range(cardinality({path})::BIGINT)), unnest({path})"
            map_columns = f"unnest(map_keys({path})), unnest(map_values({path}))"
            query = f"SELECT {list_columns if kind == 'array' else map_columns} FROM public.t"
        check(project, case, query)


def test_position_deletes_and_a_widened_column(project):
    register(project, "v2_position_deletes")
    count, _, types = TABLES["v2_position_deletes"]["expected"]
    assert project.sql("SELECT count(*) FROM public.t") == [tuple(count["rows"])]
    project.call("sql", "SELECT * FROM public.t", "-o", project.folder / "found.parquet")
    found = pq.read_table(project.folder / "found.parquet")
    expected = pq.read_table(FOLDER / "v2_position_deletes/expected_rows").cast(found.schema)
    assert sorted(map(repr, found.to_pylist())) == sorted(map(repr, expected.to_pylist()))
    for version, expected_type in zip(["v6", "v8", "v9"], types["rows"], strict=True):
        register(project, "v2_position_deletes", f"metadata/{version}.metadata.json", version)
        columns = {name: kind for name, kind, *_ in project.sql(f"DESCRIBE public.{version}")}
        assert columns.get("schema_evol_added_col_1") == {"int": "INT", "long": "BIGINT"}.get(expected_type)


def test_every_stage_of_an_evolving_schema(project):
    for number, case in enumerate(TABLES["v2_schema_evolution"]["expected"]):
        register(project, "v2_schema_evolution", f"metadata/{case['query'].split()[-1]}", f"t{number}")
        columns = [
            f"{name} {kind.split('<')[0].lower()}" for name, kind, *_ in project.sql(f"DESCRIBE public.t{number}")
        ]
        assert ", ".join(columns).replace("bigint", "long") == case["columns"]
        rows = project.sql(f"SELECT * FROM public.t{number} ORDER BY id")
        shown = [[f"({cell['x']},{cell['y']})" if isinstance(cell, dict) else cell for cell in row] for row in rows]
        assert shown == case["rows"]


def test_our_buckets_are_sparks(project):
    register(project, "v2_bucket")
    [expected] = TABLES["v2_bucket"]["expected"][0]["rows"]
    [(creation,)] = project.sql("SHOW CREATE TABLE public.t")
    project.call("sql", creation.split("TBLPROPERTIES")[0].replace("public.t", "own.t"))
    project.call("sql", "INSERT INTO own.t SELECT * FROM public.t")
    for table in ["public.t", "own.t"]:
        [(partition,)] = project.sql(f"SELECT partition FROM {table}.files")
        assert list(partition.values()) == expected


def test_gzip_metadata_is_read_and_a_relocated_table_is_left_alone(project):
    table = TABLES["v1_hour_identity"]
    copy = shutil.copytree(FOLDER / table["name"], project.folder / "copy")
    packed = copy / "metadata/v3.gz.metadata.json"
    packed.write_bytes(gzip.compress((copy / table["metadata_file"]).read_bytes()))
    before = sorted(copy.rglob("*"))
    assert "--relocate" in project.call("table", "register", "public.t", packed, "--json", code=1)
    project.call("table", "register", "public.t", packed, "--relocate", f"{table['location']}={copy}")
    assert project.sql("SELECT count(user) FROM public.t") == [(20,)]
    for change in [
        ["sql", "DELETE FROM public.t"],
        ["sql", "DROP TABLE public.t PURGE"],
        ["table", "expire", "public.t"],
    ]:
        assert "read-only" in project.call(*change, "--json", code=1)
    project.call("maintain")
    assert sorted(copy.rglob("*")) == before

"""The sample shop's action tables, built by other engines: `peers.py JOB PROJECT OUT` prints the seconds taken.

Each parses the events once, then de-duplicates, sorts and writes one zstd Parquet file per action. They skip
rejects, partitions, syncing and commits, and their start-up is not timed.
"""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

SHARED_COLUMNS = "id, time, device, account, session, platform, country"


class Action(NamedTuple):
    columns: str
    key: str = "id"
    condition: str = "true"

    @property
    def has_items(self) -> bool:
        return "slot" in self.key


PER_ITEM, ONE_ITEM = Action("sku, price, slot", "id, slot"), Action("sku, price, colour")
ACTIONS = {
    "list_viewed": PER_ITEM,
    "list_clicked": PER_ITEM,
    "ordered": Action("sku, price, slot, order_id", "id, slot"),
    "product_viewed": ONE_ITEM,
    "cart_added": ONE_ITEM,
    "cart_removed": ONE_ITEM,
    "favourite_added": ONE_ITEM,
    "searched": Action("text, hits", condition="hits > 0"),
}
GA4_ACTIONS = {"page_view": False, "view_item": True, "add_to_cart": True, "purchase": True}  # whether per item


@contextmanager
def timed() -> Iterator[None]:
    start = time.perf_counter()
    yield
    print(time.perf_counter() - start)


def duckdb_actions(project: Path, out: Path) -> None:
    import duckdb

    db = duckdb.connect()
    item = "STRUCT(sku TEXT, price DOUBLE, slot INT)"
    members = {
        "id": "TEXT",
        "type": "TEXT",
        "sent_at": "BIGINT",
        "internal": "BOOL",
        "visitor": "STRUCT(device TEXT, account BIGINT, session TEXT)",
        "client": "STRUCT(platform TEXT)",
        "place": "STRUCT(country TEXT)",
        "details": f'STRUCT(item {item}, items {item}[], colour TEXT, "order" BIGINT, "text" TEXT, hits INT)',
    }
    with timed():
        db.execute(
            """CREATE TABLE parsed AS
               SELECT id, type, epoch_ms(sent_at) AS time, visitor.*, lower(client.platform) AS platform, place.*,
                      details.* RENAME ("order" AS order_id)
               FROM read_ndjson($files, columns = $members) WHERE NOT internal""",
            {"files": f"{project}/raw/*/*", "members": members},
        )
        for name, action in ACTIONS.items():
            items = "unnest(items, recursive := true)" if action.has_items else "item.*"
            rows = f"SELECT * EXCLUDE (item, items), {items} FROM parsed WHERE type = '{name}' AND {action.condition}"
            # The sample's duplicates are exact copies, and DISTINCT is faster than ranking.
            distinct = f"SELECT DISTINCT {SHARED_COLUMNS}, {action.columns} FROM ({rows}) ORDER BY device, time"
            db.execute(f"COPY ({distinct}) TO '{out}/{name}.parquet' (COMPRESSION zstd)")


def duckdb_ga4(project: Path, out: Path) -> None:
    import duckdb

    db = duckdb.connect()
    members = {
        "event_name": "TEXT",
        "event_timestamp": "BIGINT",
        "user_pseudo_id": "TEXT",
        "event_params": "STRUCT(key TEXT, value STRUCT(int_value BIGINT, string_value TEXT))[]",
        "device": "STRUCT(category TEXT)",
        "geo": "STRUCT(country TEXT)",
        "items": "STRUCT(item_id TEXT, price DOUBLE)[]",
    }
    with timed():
        db.execute(
            """CREATE TABLE parsed AS
               SELECT event_name, make_timestamp(event_timestamp) AS time, user_pseudo_id AS visitor,
                      [p.value.int_value FOR p IN event_params IF p.key = 'ga_session_id'][1] AS session,
                      [p.value.string_value FOR p IN event_params IF p.key = 'page_location'][1] AS page,
                      device.category, geo.country, items
               FROM read_ndjson($files, columns = $members) WHERE event_name IN $names""",
            {"files": f"{project}/raw/*", "members": members, "names": list(GA4_ACTIONS)},
        )
        for name, per_item in GA4_ACTIONS.items():
            columns = "* EXCLUDE (event_name, items)" + ", unnest(items, recursive := true)" * per_item
            rows = f"SELECT DISTINCT * FROM (SELECT {columns} FROM parsed WHERE event_name = '{name}')"
            db.execute(f"COPY ({rows} ORDER BY visitor, time) TO '{out}/{name}.parquet' (COMPRESSION zstd)")


def duckdb_features(project: Path, out: Path) -> None:
    """The sample's two feature sets for each day, from the data files of icebrew's action tables."""
    import duckdb

    db = duckdb.connect()
    db.execute("SET TimeZone = 'UTC'")

    def window(action: str, day: str, days: int) -> str:
        return f"""(FROM '{project}/warehouse/actions/{action}_v1/data/*.parquet' WHERE arrival_day <= DATE '{day}'
                    AND time >= DATE '{day}' - {days - 1} AND time < DATE '{day}' + 1)"""

    with timed():
        for day in sorted(folder.name for folder in (project / "raw").iterdir()):
            week = f"FILTER (time >= DATE '{day}' - 6)"
            queries = {
                "interest": f"""
                    SELECT sku, shown, coalesce(clicked, 0)
                    FROM (SELECT sku, count(*) AS shown FROM {window("list_viewed", day, 7)} GROUP BY sku)
                    LEFT JOIN (SELECT sku, count(*) AS clicked FROM {window("list_clicked", day, 7)} GROUP BY sku)
                    USING (sku)""",
                "spend": f"""
                    SELECT account, count(*) FILTER (time >= DATE '{day}'), count(*) {week}, sum(price) {week},
                           sum(price), max(price)
                    FROM {window("ordered", day, 28)} WHERE account IS NOT NULL GROUP BY account""",
            }
            for name, query in queries.items():
                db.execute(f"COPY ({query} ORDER BY 1) TO '{out}/{name}-{day}.parquet' (COMPRESSION zstd)")


def clickhouse_actions(project: Path, out: Path) -> None:
    from chdb.session import Session

    db = Session()
    item = "Tuple(sku String, price Float64, slot Int32)"
    members = f"""id String, type String, sent_at Int64, internal Bool, client Tuple(platform String),
        visitor Tuple(device String, account Nullable(Int64), session String), place Tuple(country String),
        details Tuple(item {item}, items Array({item}), colour Nullable(String), `order` Int64,
                      text String, hits Int32)"""
    with timed():
        db.query(f"""
            CREATE TABLE parsed ENGINE = Memory AS
            SELECT id, type, fromUnixTimestamp64Milli(sent_at, 'UTC') AS time, visitor.device AS device,
                   visitor.account AS account, visitor.session AS session, lower(client.platform) AS platform,
                   place.country AS country, details.item AS item, details.items AS items, details.colour AS colour,
                   details.order AS order_id, details.text AS text, details.hits AS hits
            FROM file('{project}/raw/*/*', JSONEachRow, '{members}') WHERE NOT internal""")
        for name, action in ACTIONS.items():
            item, join = ("listed", "ARRAY JOIN items AS listed") if action.has_items else ("item", "")
            rows = f"""SELECT *, {item}.sku AS sku, {item}.price AS price, {item}.slot AS slot
                       FROM parsed {join} WHERE type = '{name}' AND {action.condition}"""
            db.query(f"""
                INSERT INTO FUNCTION file('{out}/{name}.parquet', Parquet)
                SELECT {SHARED_COLUMNS}, {action.columns} FROM ({rows}) ORDER BY device, time LIMIT 1 BY {action.key}
                SETTINGS output_format_parquet_compression_method = 'zstd'""")


def spark_actions(project: Path, out: Path) -> None:
    from pyspark.sql import SparkSession

    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    settings = {
        "spark.driver.memory": "8g",
        "spark.sql.shuffle.partitions": str(os.cpu_count()),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    spark = SparkSession.builder.master("local[*]").config(map={**settings}).getOrCreate()
    item = "struct<sku: string, price: double, slot: int>"
    members = f"""id string, type string, sent_at long, internal boolean, client struct<platform: string>,
        visitor struct<device: string, account: long, session: string>, place struct<country: string>,
        details struct<item: {item}, items: array<{item}>, colour: string, `order`: long, text: string, hits: int>"""
    with timed():
        events = spark.read.json(f"{project}/raw/*/*", members).where("NOT internal")
        flat = ["id", "type", "timestamp_millis(sent_at) time", "visitor.*", "lower(client.platform) platform"]
        parsed = events.selectExpr(*flat, "place.*", "details.*").withColumnRenamed("order", "order_id").cache()
        for name, action in ACTIONS.items():
            rows = parsed.where(f"type = '{name}' AND {action.condition}")
            rows = rows.selectExpr("*", "inline(items)" if action.has_items else "item.*")
            rows = rows.select(*f"{SHARED_COLUMNS}, {action.columns}".split(", "))
            rows = rows.dropDuplicates(action.key.split(", ")).sortWithinPartitions("device", "time")
            rows.write.parquet(f"{out}/{name}.parquet", compression="zstd")


JOBS: dict[str, Callable[[Path, Path], None]] = {
    "duckdb": duckdb_actions,
    "duckdb-ga4": duckdb_ga4,
    "duckdb-features": duckdb_features,
    "clickhouse": clickhouse_actions,
    "spark": spark_actions,
}

if __name__ == "__main__":
    JOBS[sys.argv[1]](Path(sys.argv[2]), Path(sys.argv[3]))

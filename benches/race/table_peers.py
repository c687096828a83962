"""Work on stored rows, done by other engines: `table_peers.py JOB PROJECT OUT` prints the seconds taken."""

import sys
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

from peers import timed

QUERY = "SELECT country, count(DISTINCT device), avg(price) FROM {} GROUP BY country"
DELETED = "price < 1"
ERASED = "who=3"
SUITE = """checks.wide { table = "actions.list_viewed_v1", level = warning, constraints = [
  { metric = size, min = 0 }, { metric = completeness, column = account, min = 0 }
  { metric = completeness, column = sku, min = 0 }, { metric = completeness, column = country, min = 0 }
  { metric = minimum, column = price, min = 0 }, { metric = maximum, column = price, min = 0 }
  { metric = mean, column = price, min = 0 }, { metric = standard_deviation, column = price, min = 0 }
  { metric = approx_quantile, column = price, quantile = 0.5, min = 0 }
  { metric = approx_count_distinct, column = device, min = 0 }
  { metric = compliance, predicate = "platform IN ('ios', 'android', 'web')", min = 0 }
  { metric = compliance, predicate = "slot >= 0", min = 0 }
  { metric = pattern_match, column = sku, pattern = "^[A-Z]+-[0-9]+$", min = 0 }
  { metric = entropy, column = country, min = 0 }, { metric = uniqueness, columns = [id, slot], min = 0 }
] }"""


def in_duckdb(sql: str) -> None:
    import duckdb

    database = duckdb.connect()
    database.execute("SET TimeZone = 'UTC'")
    with timed():
        database.execute(sql).fetchall()


def viewed(project: Path) -> str:
    return f"'{project}/warehouse/actions/list_viewed_v1/data/*.parquet'"


def query(project: Path, _: Path) -> None:
    in_duckdb(QUERY.format(viewed(project)))


def checks(project: Path, _: Path) -> None:
    """The metrics of `SUITE` in one statement."""
    in_duckdb(f"""
        FROM (SELECT arrival_day, count(*), count(account), count(sku), count(country), min(price), max(price),
                avg(price), stddev_pop(price), approx_quantile(price, 0.5), approx_count_distinct(device),
                count(*) FILTER (platform IN ('ios', 'android', 'web')), count(*) FILTER (slot >= 0),
                count(*) FILTER (regexp_matches(sku, '^[A-Z]+-[0-9]+$')), entropy(country)
            FROM {viewed(project)} GROUP BY arrival_day)
        JOIN (SELECT arrival_day, count(*) FILTER (n = 1)
            FROM (SELECT arrival_day, count(*) AS n FROM {viewed(project)} GROUP BY arrival_day, id, slot)
            GROUP BY arrival_day) USING (arrival_day)""")


def delete(project: Path, _: Path) -> None:
    from tables import catalog

    with timed():
        catalog(project).load_table("race.t").delete(DELETED)


def compact(project: Path, out: Path) -> None:
    in_duckdb(f"""
        COPY (SELECT *, "at"::DATE AS day FROM '{project}/warehouse/race/t/data/*.parquet' ORDER BY day, id)
        TO '{out}/days' (FORMAT parquet, COMPRESSION zstd, PARTITION_BY day)""")


def erase(project: Path, out: Path) -> None:
    """It writes anew each file that holds the person."""
    import duckdb

    database = duckdb.connect()
    with timed():
        for table in project.glob("warehouse/*/*_v1"):
            holding = database.execute(f"SELECT DISTINCT filename FROM '{table}/data/*.parquet' WHERE {ERASED}")
            for (file,) in holding.fetchall():
                rest = f"FROM '{file}' WHERE NOT {ERASED}"
                database.execute(f"COPY ({rest}) TO '{out / Path(file).name}' (COMPRESSION zstd)")


def copy(project: Path, out: Path) -> None:
    from chdb.session import Session

    database, url = Session(), urlsplit((project / "address").read_text())
    with timed():
        database.query(f"""
            INSERT INTO FUNCTION file('{out}/orders.parquet', Parquet)
            SELECT * FROM postgresql('{url.hostname}:{url.port}', 'postgres', 'orders', '{url.username}', '')
            SETTINGS output_format_parquet_compression_method = 'zstd'""")


def land(project: Path, out: Path) -> None:
    """librdkafka reads the whole topic, and PyIceberg commits it once."""
    import pyarrow as pa
    from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition
    from tables import catalog

    (out / "warehouse").mkdir()
    settings = {"group.id": "race", "enable.auto.commit": False, "enable.partition.eof": True}
    with timed():
        consumer = Consumer({"bootstrap.servers": (project / "address").read_text(), **settings})
        unread = set(consumer.list_topics("events").topics["events"].partitions)
        consumer.assign([TopicPartition("events", partition, OFFSET_BEGINNING) for partition in unread])
        messages = []
        while unread:
            polled = consumer.consume(10_000, 0.01)
            unread -= {message.partition() for message in polled if message.error()}
            messages += [message for message in polled if not message.error()]
        rows = pa.table(
            {
                "message": pa.array([message.value() for message in messages], pa.string()),
                "partition": [message.partition() for message in messages],
                "offset": [message.offset() for message in messages],
                "arrival_time": [message.timestamp()[1] for message in messages],
            }
        )
        tables = catalog(out)
        tables.create_namespace("raw")
        tables.create_table("raw.app", rows.schema, f"file://{out}/app").append(rows)


def write(project: Path, out: Path) -> None:
    """It looks for repeated keys, and writes a sorted file for each day."""
    rows = f"'{project}/history.parquet'"
    in_duckdb(f"""
        SELECT error('a key repeats') FROM {rows} GROUP BY user_id, timestamp HAVING count(*) > 1;
        COPY (SELECT *, timestamp::DATE AS day FROM {rows} ORDER BY day, user_id, timestamp)
        TO '{out}/days' (FORMAT parquet, COMPRESSION zstd, PARTITION_BY day)""")


def read(project: Path, out: Path) -> None:
    rows = f"'{project}/warehouse/features/history_v1/data/*.parquet'"
    in_duckdb(f"COPY (FROM {rows}) TO '{out}/rows.parquet' (COMPRESSION zstd)")


def join(project: Path, out: Path) -> None:
    in_duckdb(f"""
        COPY (SELECT l.*, h.* EXCLUDE (user_id, timestamp) FROM '{project}/labels.parquet' l
            ASOF LEFT JOIN '{project}/history.parquet' h ON l.user_id = h.user_id AND ts >= timestamp)
        TO '{out}/rows.parquet' (COMPRESSION zstd)""")


def polars_join(project: Path, out: Path) -> None:
    import polars as pl

    with timed():
        labels = pl.scan_parquet(project / "labels.parquet").sort("ts")
        history = pl.scan_parquet(project / "history.parquet").sort("timestamp")
        joined = labels.join_asof(history, left_on="ts", right_on="timestamp", by="user_id", check_sortedness=False)
        joined.drop("timestamp").sink_parquet(out / "rows.parquet")


def shape(project: Path, out: Path) -> None:
    from shapes import Shape

    own = Shape.of(project)
    in_duckdb(own.events_sql(project, out) + own.features_sql(f"{out}/events/type=t0/*/*.parquet", "day", out))


def windows(project: Path, out: Path) -> None:
    from shapes import Shape

    in_duckdb(Shape.of(project).features_sql(f"{project}/warehouse/actions/t0_v1/data/*.parquet", "arrival_day", out))


JOBS: list[Callable[[Path, Path], None]] = [query, checks, write, read, join, polars_join, shape, windows]
JOBS += [delete, compact, erase, copy, land]

if __name__ == "__main__":
    {job.__name__: job for job in JOBS}[sys.argv[1]](Path(sys.argv[2]), Path(sys.argv[3]))

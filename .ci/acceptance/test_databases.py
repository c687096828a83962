"""Copies of a real PostgreSQL. `faketime` gives the command its later days."""

import json
import os
import shutil
import subprocess
import threading
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pytest
from conftest import clickhouse

FIRST = date(2040, 1, 1)


@pytest.fixture
def shop(project, database):
    project.add(f'connections.db {{ kind = postgres, url = "{database.connection["url"]}?sslmode=disable" }}')
    return project


def on_day(project, number, *arguments, code=0):
    command = ["faketime", "--exclude-monotonic", f"{FIRST + timedelta(number)} 12:00", os.environ["ICEBREW"]]
    done = subprocess.run([*command, "-C", project.folder, "--json", *arguments], capture_output=True, text=True)
    assert done.returncode == code, done.stdout + done.stderr
    return json.loads(done.stdout)


def copied(report):
    return [table["written"] for table in report["tables"] if table["table"].startswith("raw.")]


def test_types_are_kept(shop, database):
    columns = {
        "true": True,
        "(-32768)::int2": -32768,
        "9223372036854775807": 2**63 - 1,
        "0.5::float4": 0.5,
        "'-Infinity'::float8": float("-inf"),
        "(-12345678901234567890123456789012.000001)::numeric(38,6)": Decimal(
            "-12345678901234567890123456789012.000001"
        ),
        "0.00012::numeric": Decimal("0.00012"),
        "100000000::numeric(9)": Decimal(100000000),
        "1e40::numeric(50)": "1" + "0" * 40,
        "E'ü\\t\\n'::varchar(9)": "ü\t\n",
        "'SE'::char(3)": "SE",
        "''": "",
        "'\\x00ff'::bytea": b"\x00\xff",
        "DATE '1969-12-31'": date(1969, 12, 31),
        "'infinity'::date": date.max,
        "TIME '23:59:59.000001'": time(23, 59, 59, 1),
        "TIMESTAMP '1999-12-31 01:02:03.000004'": datetime(1999, 12, 31, 1, 2, 3, 4),
        "TIMESTAMPTZ '2026-03-01 00:30+01'": datetime(2026, 2, 28, 23, 30, tzinfo=UTC),
        "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::uuid": "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
        "'[1,2]'::jsonb": "[1, 2]",
        "'ok'::mood": "ok",
        "INTERVAL '1 day'": "1 day",
        "ARRAY[1, NULL, 3]": [1, None, 3],
        "'{}'::text[]": [],
        "'{ok}'::mood[]": ["ok"],
        "1.5::money_amount": Decimal("1.50"),
    }
    selected = ", ".join(f'{sql} AS "C {number}"' for number, sql in enumerate(columns))
    database("CREATE TYPE mood AS ENUM ('ok'); CREATE DOMAIN money_amount AS numeric(8, 2)")
    database(f'CREATE TABLE "All Types" AS SELECT {selected}; INSERT INTO "All Types" DEFAULT VALUES')
    shop.add(r'sources.typed.postgres { connection = db, table = "\"All Types\"" }')
    shop.run()
    full, empty = shop.catalog().load_table("raw.typed").scan().to_arrow().drop("arrival_day").to_pylist()
    assert list(full.values()) == list(columns.values())
    assert set(empty.values()) == {None}
    assert shop.run()["tables"] == []


@pytest.mark.parametrize(
    "value, complaint",
    [("'NaN'::numeric", "NaN"), ("1 / 3.0", "does not fit decimal(38,9)"), ("'{{1},{2}}'::int[]", "dimensions")],
)
def test_a_value_that_cannot_be_kept_holds_the_copy_back(shop, value, complaint):
    shop.add(f'sources.odd.postgres {{ connection = db, query = "SELECT {value} AS odd; " }}')
    [status] = shop.run(code=1)["tables"][0]["days"]
    assert status["state"] == "held_back" and "`odd`" in status["reason"] and complaint in status["reason"]


@pytest.mark.parametrize("how, written", [("", [3, 4, 4]), ("key = [sku], updated_at = changed", [3, 2, 3])])
def test_each_day_sees_its_own_copy_and_never_a_later_one(shop, database, how, written):
    database(
        "CREATE TABLE stock AS SELECT sku, 1 AS units, now() - interval '9d' AS changed FROM generate_series(1, 3) sku"
    )
    shop.add(f"sources.stock.postgres {{ connection = db, table = stock, {how} }}")
    shop.add('features.stock_v1 { key = [sku], inputs { "raw.stock" = 1d }, sql = "SELECT sku, units FROM raw.stock" }')
    changes = {
        1: "UPDATE stock SET units = 2, changed = now() WHERE sku = 1; INSERT INTO stock VALUES (4, 2, NULL)",
        3: "UPDATE stock SET units = 3, changed = now() - interval '5h' WHERE sku = 2",
    }
    expected, counts = [], []
    for number in range(4):
        if number != 2:
            database(changes.get(number, "SELECT"))
            counts += copied(on_day(shop, number, "run"))
        expected += [
            (str(FIRST + timedelta(number)), *row) for row in database("SELECT sku, units FROM stock ORDER BY 1")
        ]
    assert counts == written

    database("UPDATE stock SET units = 9, changed = now()")
    stored = "SELECT day, sku, units FROM features.stock_v1 ORDER BY 1, 2"
    for arguments in [[], ["--rebuild"]]:
        on_day(shop, 4, "run", *arguments)
        assert shop.sql(stored) == expected

    # The copy of day 3 stays, with all that did not change since day 0.
    shop.add("sources.stock.keep = 1d")
    assert [table["dropped"]["rows"] for table in on_day(shop, 5, "maintain")["tables"] if table["dropped"]]
    assert shop.sql("SELECT min(arrival_day) FROM raw.stock") == [(str(FIRST + timedelta(3)),)]
    days = on_day(shop, 5, "run", "stock_v1", "--rebuild")["tables"][-1]["days"]
    assert [day["state"] for day in days] == ["frozen"] * 3 + ["built"] * 2 + ["waiting"]
    assert shop.sql(stored)[: len(expected)] == expected


def test_a_copy_is_of_one_instant_while_the_database_changes(shop, database):
    database(
        "CREATE TABLE money AS SELECT id, 10 AS amount FROM generate_series(1, 300000) id; CREATE INDEX ON money (id)"
    )
    shop.add("sources.money.postgres { connection = db, table = money }")
    done = threading.Event()

    def transfer():
        while not done.is_set():
            database("UPDATE money SET amount = amount + CASE id WHEN 1 THEN 1 ELSE -1 END WHERE id IN (1, 299999)")

    thread = threading.Thread(target=transfer)
    thread.start()
    try:
        shop.run()
        shop.run("raw.money")
    finally:
        done.set()
        thread.join()
    assert (
        clickhouse(shop.catalog().load_table("raw.money"), "count(), sum(amount), max(amount) > 10")
        == "300000,3000000,1"
    )


def test_columns_may_come_and_not_go_and_checks_and_keys_gate_a_copy(shop, database):
    database("CREATE TABLE items AS SELECT 1 AS id, DATE '2020-01-01' AS changed")
    shop.add("sources.items.postgres { connection = db, table = items, key = [id], updated_at = changed }")
    shop.add("checks.small { table = raw.items, constraints = [{ metric = size, max = 2 }] }")
    on_day(shop, 0, "run")
    database("ALTER TABLE items ADD colour text DEFAULT 'oak'")
    shop.add('features.colour_v1 { key = [id], inputs { "raw.items" = 1d }, sql = "SELECT id, colour FROM raw.items" }')
    assert copied(on_day(shop, 1, "run")) == [1]
    for change, complaint in [
        ("INSERT INTO items VALUES (2, now()), (3, now()), (4, now())", "check `small`"),
        ("UPDATE items SET id = 2", "must be unique"),
        ("ALTER TABLE items DROP colour", "`colour` is gone"),
        ("DROP TABLE items", "does not exist"),
    ]:
        database(change)
        assert complaint in json.dumps(on_day(shop, 2, "run", code=1))
    assert shop.sql("SELECT colour FROM features.colour_v1 ORDER BY day") == [(None,), ("oak",)]
    shop.add("sources.items.postgres.key = [changed]")
    assert "new name" in shop.call("run", "--json", code=2)


def test_every_part_of_the_example_builds(project, database, monkeypatch):
    first = datetime.now(UTC).date() - timedelta(2)
    project.call("init", ".", "--events", "1500", "--days", "2", "--from", str(first))
    database((project.folder / "more/backend.sql").read_text())
    shutil.copytree(project.folder / "more", project.folder / "definitions")
    monkeypatch.setenv("BACKEND_URL", database.connection["url"])
    project.run()
    project.call("maintain")
    for name in ["sessions", "identity", "account_views", "order_click", "sku_trending"]:
        assert project.catalog().load_table(f"features.{name}_v1").scan().to_arrow().num_rows > 10
    assert project.catalog().load_table("actions.live_viewed_v1").scan().to_arrow()["arrived_by"].unique()[20]
    both = "features.product_v1 a JOIN features.product_v2 b USING (sku, country, day)"
    rows = project.sql(
        f"SELECT sku, country, a.discount, b.discount AS share FROM {both} WHERE a.day = '{first}' ORDER BY 1, 2"
    )
    plain = "SELECT sku, country, (list_price - price)::float8, 1 - price::float8 / list_price::float8 FROM products"
    assert rows == sorted(database(plain))

    project.call(
        "dag", "run", "features.sku_trending_v1", "--from", str(first + timedelta(1)), "--to", str(first + timedelta(1))
    )
    project.call("dag", "run", "sources.stock", "--from", str(first), "--to", str(first))
    assert project.call("erase", "sku=H-000000001").count("raw.") == 2
    assert [table["erased"] for table in project.run("raw.stock")["tables"]] == [6]

"""Real clickstreams and public test documents. The expected figures are their owners', or DuckDB's."""

import json

import duckdb
from conftest import ROOT, SHARED

DATA = SHARED / "data"
GA4 = DATA / "ga4" / "events.jsonl.gz"


def test_ga4_gives_its_published_figures_and_a_feature_set(project):
    project.write(
        "icebrew.conf",
        (ROOT / "benches/race/ga4.conf").read_text()
        + f"""
        sources.export.path = "{GA4}"
        actions {{ page_view_v1.dedup = null, view_item_v1.dedup = null }}
        actions {{ add_to_cart_v1.dedup = null, purchase_v1.dedup = null }}
        features.spend_v1 {{
          key = [visitor]
          from = "actions.purchase_v1"
          aggregate.spend {{ op = sum, column = price, windows = [7d] }}
        }}""",
    )
    tables = {table["table"]: table for table in project.run()["tables"]}
    for name, without_items, figures in [
        ("view_item", 783, (15_332, 15_332, 409_188)),
        ("add_to_cart", 0, (3_495, 3_494, 91_903)),
        ("purchase", 1, (1_835, 1_787, 34_342)),
    ]:
        assert project.sql(f"SELECT count(*), count(price), round(sum(price)) FROM actions.{name}_v1") == [figures]
        assert tables[f"actions.{name}_v1"]["filtered"] == without_items
    assert project.sql("SELECT count(*), count(DISTINCT session) FROM actions.page_view_v1") == [(7_498, 7_096)]

    expected = duckdb.sql(f"""
        WITH events AS (SELECT *, make_timestamp(event_timestamp)::DATE AS day FROM read_ndjson('{GA4}')),
             bought AS (SELECT user_pseudo_id, day, unnest(items).price AS price
                        FROM events WHERE event_name = 'purchase')
        SELECT days.day::TEXT, user_pseudo_id, sum(price)
        FROM (SELECT DISTINCT day FROM events) AS days JOIN bought ON bought.day BETWEEN days.day - 6 AND days.day
        GROUP BY ALL ORDER BY ALL""").fetchall()
    assert len(expected) > 3000
    assert project.sql("SELECT day, visitor, spend_7d FROM features.spend_v1 ORDER BY 1, 2") == expected


def test_infer_then_run_on_ga4(project):
    project.write("icebrew.conf", project.call("infer", GA4))
    report = project.run()
    assert report["sources"][0]["matched"] == 24_219
    assert len(report["tables"]) == 17
    assert sum(table["written"] for table in report["tables"]) == 24_219
    sessions = "SELECT count(*), count(DISTINCT event_params_ga_session_id) FROM actions.page_view_v1"
    assert project.sql(sessions) == [(7_498, 7_096)]


def test_infer_then_run_on_otto(project):
    project.write("icebrew.conf", project.call("infer", DATA / "otto" / "train.jsonl"))
    written = {table["table"]: table["written"] for table in project.run()["tables"]}
    assert written == {"actions.clicks_v1": 800, "actions.carts_v1": 52, "actions.orders_v1": 10}
    assert project.sql("SELECT count(DISTINCT session) FROM actions.clicks_v1") == [(20,)]


def test_every_valid_json_document_passes_as_an_attribute(project):
    # In these documents a line break only ever stands between tokens.
    documents = [file.read_text().replace("\n", " ") for file in sorted((DATA / "json-accept").glob("y_*"))]
    assert len(documents) == 95
    lines = [f'{{"n": {number}, "at": "2026-01-05", "value": {text}}}\n' for number, text in enumerate(documents)]
    project.write("events.jsonl", "".join(lines))
    project.write(
        "icebrew.conf",
        """sources.events { path = "events.jsonl", max_rejected = 0 }
        parsers { n_v1 { path = n, type = int }, at_v1 { path = at, type = timestamp } }
        parsers.value_v1 { path = value, type = json }
        actions.any_v1 { source = events, time = at, columns { n = n_v1, at = at_v1, value = value_v1 } }""",
    )
    project.run()
    stored = [json.loads(value or "null") for (value,) in project.sql("SELECT value FROM actions.any_v1 ORDER BY n")]
    assert stored == [json.loads(text) for text in documents]


def test_invoices_in_csv_equal_duckdbs_reading(project):
    project.write(
        "icebrew.conf",
        f'sources.invoices.path = "{DATA}/online-retail/{{{{ ds }}}}.csv"'
        + """
        parsers {
          at_v1 { path = InvoiceDate, type = timestamp }
          customer_v1 { path = CustomerID, type = long }
          price_v1 { path = UnitPrice, type = "decimal(9,2)" }
          text_v1 { path = Description, type = string }
        }
        actions.sold_v1 {
          source = invoices, time = at
          columns { at = at_v1, customer = customer_v1, price = price_v1, text = text_v1 }
        }""",
    )
    project.run()
    expected = duckdb.sql(f"""
        SELECT count(*), count(CustomerID), sum(CustomerID), sum(UnitPrice::DECIMAL(9, 2))::DOUBLE, count(Description)
        FROM '{DATA}/online-retail/*.csv'""").fetchall()
    figures = "count(*), count(customer), sum(customer), sum(price), count(text)"
    assert project.sql(f"SELECT {figures} FROM actions.sold_v1") == expected

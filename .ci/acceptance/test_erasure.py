"""After an erasure, a search of every stored file, unpacked, finds no erased id."""

import io
import json
import shutil

import fastavro
import icebrew
import pyarrow as pa
import pyarrow.parquet as pq
from test_streams import Cluster

# The lowest of their columns, so that manifests have them as bounds.
ACCOUNT, DEVICE = 123456789, "0000000000aaaaaa"
MORE = """
features.account_spend_v1.online = true
features.sku_buyers_v1 {
  key = [sku], from = actions.ordered_v1, aggregate.who { op = last_k, k = 99, column = account, windows = [7d] }
}
checks.cheap.level = warning
checks.cheap { table = actions.cart_added_v1, constraints = [{ metric = maximum, column = price, max = 5000 }] }
checks.sane { table = actions.cart_removed_v1, constraints = [{ metric = maximum, column = price, max = 5000 }] }
"""


def unpacked(file):
    content = file.read_bytes()
    if content.startswith(b"PAR1"):
        return repr(pq.read_table(file).to_pylist()).encode() + content
    if content.startswith(b"Obj"):
        return repr(list(fastavro.reader(io.BytesIO(content)))).encode()
    return repr(pa.ipc.open_stream(content).read_all().to_pylist()).encode() if file.suffix == ".arrow" else content


def places(project):
    binary = repr(ACCOUNT.to_bytes(8, "little"))[2:-1]
    needles = [text.encode() for text in [str(ACCOUNT), DEVICE, binary]]
    files = [file for file in (project.folder / "warehouse").rglob("*") if file.is_file()]
    holding = [file for file in files if any(map(unpacked(file).__contains__, needles))]
    return {str(file.parent.relative_to(project.folder / "warehouse")) for file in holding}


def event(number, kind, price=5, **visitor):
    item = {"sku": "H-1", "price": price, "slot": 0}
    details = {"item": item, "items": [item], "order": number}
    visitor = {"device": DEVICE, "account": ACCOUNT} | visitor
    common = {"id": str(number), "type": kind, "sent_at": 1767614400000 + number, "internal": False}
    return json.dumps(common | {"visitor": visitor, "details": details})


def test_no_file_snapshot_or_online_value_has_the_person_and_none_gets_them_back(project, start_redis):
    port, client = start_redis()
    project.call("init", ".", "--events", "1500", "--days", "2")
    project.add(f'online.url = "redis://127.0.0.1:{port}"{MORE}')
    project.write("definitions/sessions.conf", (project.folder / "more/sessions.conf").read_text())
    project.run()
    project.write("labels.csv", "account,time\n700001,2026-01-08")
    join = ["features", "join", project.folder / "labels.csv", "--time", "time", "--use", "account_spend_v1", "--json"]
    before = json.loads(project.call(*join, "-o", project.folder / "before.csv"))["manifest"]

    lines = [event(1, "ordered"), event(2, "product_viewed", account=None), event(3, "cart_added", 9999)]
    lines += [
        event(4, "product_viewed", "dear"),
        event(5, "searched")[:150],
        event(6, "product_viewed", device="other"),
    ]
    project.write("raw/2026-01-05/own.jsonl", "\n".join(lines))
    project.write("raw/2026-01-06/own.jsonl", event(1, "ordered"))
    project.run()
    pinned = json.loads(project.call(*join, "-o", project.folder / "pinned.csv"))["manifest"]
    project.write("raw/2026-01-06/held.jsonl", event(7, "cart_removed", 9999))
    project.run(code=1)
    project.write("segments.csv", f"account,segment\n{ACCOUNT},a\n700001,b")
    write = ["features", "write", "segment_v1", project.folder / "segments.csv", "--key", "account"]
    project.call(*write, "--timestamp", "2026-01-01")
    project.call("features", "push", "segment_v1")
    project.call("sql", "CREATE TABLE shop.buyers AS SELECT account, sku FROM actions.ordered_v1")
    project.call("sql", f"DELETE FROM shop.buyers WHERE account = {ACCOUNT}")
    data = project.folder / "warehouse/actions/ordered_v1/data"
    for file in list(data.iterdir()):
        shutil.copy(file, data / f"orphan-{file.name}")

    found = places(project)
    kinds = ["rejects/app/data", "quality/results/data", "held_actions/cart_removed_v1/data", "shop/buyers/data"]
    kinds += ["actions/ordered_v1/_icebrew/duplicates", "actions/ordered_v1/metadata", "features/sessions_v1/data"]
    assert found >= {*kinds, "features/sku_buyers_v1/_icebrew/partials"}
    erase = ["erase", f"account={ACCOUNT}", f"device={DEVICE}", "--json"]
    planned = json.loads(project.call(*erase, "--dry-run"))
    assert places(project) == found

    printed = project.call(*erase)
    report = json.loads(printed)
    assert places(project) == set() and DEVICE not in printed
    assert [(it["table"], it["rows"]) for it in report["tables"]] == [
        (it["table"], it["rows"]) for it in planned["tables"]
    ]
    assert "features.sku_buyers_v1" in report["stale"] and "raw/" in str(report["not_covered"])
    assert report["online"] == ["account_spend_v1", "segment_v1"]
    assert not any(str(ACCOUNT).encode() in field for key in client.scan_iter() for field in client.hkeys(key))
    project.call("features", "verify", "account_spend_v1")
    project.call("features", "join", "--manifest", before, "-o", project.folder / "again.csv")
    refusal = project.call("features", "join", "--manifest", pinned, "-o", project.folder / "no.csv", "--json", code=1)
    assert "account_spend_v1" in refusal and "erased" in refusal

    assert sum(table["erased"] for table in project.run("--rebuild")["tables"]) == 6
    project.call(*write, "--timestamp", "2026-01-02")
    assert places(project) == set()
    assert project.catalog().load_table("features.segment_v1").scan().to_arrow()["account"].to_pylist() == [700001] * 2


def test_hourly_messages_are_blanked_as_stored_and_as_they_come(project):
    cluster = Cluster()
    project.call("init", ".", "--events", "1", "--days", "1")
    project.add(
        f'sources.app = null\nsources.app {{ every = 1h, kafka {{ brokers = "{cluster.address}", topic = events }} }}'
    )
    project.add("""features.views_v1 {
      key = [sku], every = 1h, from = actions.product_viewed_v1, aggregate.views { op = count, windows = [2h] }
    }""")
    for hour in range(2):
        others = event(10 + hour, "product_viewed", ACCOUNT, account=1, device="other")
        cluster.send([event(hour, "product_viewed", device="own"), others], timestamp=1767614500000 + hour * 3_600_000)
        project.call("stream", "app", "--until-idle")
        project.run("views_v1", "--to", "2026-01-05")
        if hour == 0:
            project.call("erase", f"account={ACCOUNT}")
    assert project.sql("SELECT count(*) AS rows, count(message) AS kept FROM raw.app") == [(4, 2)]
    views = "SELECT date_part('hour', timestamp) AS hour, views_2h FROM features.views_v1 ORDER BY 1"
    assert project.sql(views) == [(13, 1), (14, 2)]


def test_python_erases_several_people_at_once(project):
    project.call("init", ".", "--events", "1500", "--days", "1")
    project.run()
    accounts = "SELECT DISTINCT account FROM actions.ordered_v1 WHERE account IS NOT NULL ORDER BY 1"
    first, second, *others = project.sql(accounts)
    assert "actions.ordered_v1" in str(icebrew.open(project.folder).erase(account=[*first, *second], device="none"))
    assert project.sql(accounts) == others

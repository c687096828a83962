"""The feature store through the command line, with real Redis servers and a reader written from the docs alone."""

import json
import os
import subprocess
import zlib

import duckdb
import msgpack
import redis
from conftest import free_port, wait_for

PASSWORD = "p@ss/w0rd"


def store_users(project, online, count=300):
    project.write("icebrew.conf", f"name = shop\nonline {{ {online} }}")
    project.write("users.csv", "id,country,score\n" + "".join(f"{n},a|b,{n}.5\n" for n in range(count)))
    project.call("features", "write", "user_v1", "users.csv", "--key", "id,country", "--timestamp", "2026-03-01")


def assert_served(project):
    assert json.loads(project.call("features", "push", "user_v1", "--json"))["written"] == 300
    assert json.loads(project.call("features", "get", "user_v1", "--key", "id=7", "country=a|b")) == {"score": 7.5}
    project.call("features", "verify", "user_v1")


def read_as_documented(client, shards, *parts):
    def value(field):
        return client.hget(f"icebrew:shop:{{user_v1:{zlib.crc32(field.encode()) % shards}}}", field)

    layout = json.loads(value("\\layout"))
    layout_id, timestamp, *values = msgpack.unpackb(
        value("|".join(p.replace("\\", "\\\\").replace("|", "\\|") for p in parts))
    )
    assert (layout["format"], layout["id"], layout["ttl_micros"]) == (1, layout_id, None)
    return timestamp, dict(zip([column["name"] for column in layout["features"]], values, strict=True))


def test_a_password_works_and_is_never_printed(project, start_redis):
    port, client = start_redis("--requirepass", PASSWORD, password=PASSWORD)
    store_users(project, f'url = "redis://127.0.0.1:{port}", password = "{PASSWORD}"')
    assert_served(project)
    assert read_as_documented(client, 1, "7", "a|b") == (1772323200_000_000, {"score": 7.5})
    client.flushall()
    project.call("features", "verify", "user_v1", code=1)
    assert_served(project)
    assert "--force" in project.call("features", "drop", "user_v1", "--json", code=1)

    for url, code in [(f"redis://:hunter2@127.0.0.1:{port}", 1), ("redis://:hunter2@127.0.0.1:none", 2)]:
        project.write("definitions/wrong.conf", f'online = null\nonline.url = "{url}"')
        assert "hunter2" not in project.call("features", "push", "user_v1", "--json", code=code)
    project.write("definitions/wrong.conf", "")
    project.call("features", "drop", "user_v1", "--force")
    assert client.dbsize() == 0


def test_tls_checks_the_certificate(project, start_redis, monkeypatch):
    key, certificate = project.folder / "key.pem", project.folder / "certificate.pem"
    names = [
        "-subj",
        "/CN=test",
        "-addext",
        "subjectAltName=IP:127.0.0.1",
        "-addext",
        "basicConstraints=critical,CA:false",
    ]
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", certificate, *names]
    subprocess.run(request, check=True, capture_output=True)
    tls = ["--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no"]
    port, _ = start_redis("--port", 0, "--tls-port", "{port}", *tls, ssl=True, ssl_ca_certs=str(certificate))
    store_users(project, f'url = "rediss://127.0.0.1:{port}"')
    assert "certificate" in project.call("features", "push", "user_v1", "--json", code=1)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert_served(project)


def test_a_cluster_shares_the_keys(project, start_redis):
    nodes = [start_redis("--cluster-enabled", "yes", "--cluster-port", free_port()) for _ in range(3)]
    addresses = [f"127.0.0.1:{port}" for port, _ in nodes]
    subprocess.run(["redis-cli", "--cluster", "create", *addresses, "--cluster-yes"], check=True, capture_output=True)
    wait_for(lambda: all(client.cluster("info")["cluster_state"] == "ok" for _, client in nodes))
    store_users(project, f'url = "redis://{addresses[0]}", cluster = true')
    assert_served(project)
    assert all(client.dbsize() > 10 for _, client in nodes)
    assert read_as_documented(redis.RedisCluster("127.0.0.1", nodes[0][0]), 64, "7", "a|b")[1] == {"score": 7.5}


def test_a_killed_push_shows_no_half_and_the_next_one_completes(project, start_redis):
    port, client = start_redis()
    store_users(project, f'url = "redis://127.0.0.1:{port}"', count=60_000)
    with subprocess.Popen([os.environ["ICEBREW"], "-C", project.folder, "features", "push", "user_v1"]) as push:
        wait_for(lambda: client.exists("icebrew:shop:{user_v1:0}:next"))
        push.kill()
    assert "not online" in project.call("features", "get", "user_v1", "--key", "id=1", "--json", code=1)
    project.call("features", "push", "user_v1")
    assert json.loads(project.call("features", "verify", "user_v1", "--json"))["keys"] == 60_000
    assert client.dbsize() == 1


def test_a_run_pushes_only_what_passed_its_checks(project, start_redis):
    port, client = start_redis()
    project.call("init", project.folder, "--events", "2000", "--days", "2")
    online = f'online.url = "redis://127.0.0.1:{port}"\nfeatures.account_spend_v1.online = true\n'
    project.write("definitions/online.conf", online)
    assert project.run("--to", "2026-01-05")["pushes"][0]["written"] > 0
    before = {key: client.hgetall(key) for key in client.scan_iter()}
    check = 'checks.never { table = "features.account_spend_v1", constraints = [{ metric = size, max = 0 }] }'
    project.write("definitions/online.conf", online + check)
    assert project.run(code=1)["pushes"] == []
    assert {key: client.hgetall(key) for key in client.scan_iter()} == before

    project.write("definitions/online.conf", online)
    assert project.run()["pushes"][0]["full"]
    [newest, *_] = json.loads(project.call("features", "read", "account_spend_v1", "--latest", "--json"))
    served = json.loads(project.call("features", "get", "account_spend_v1", "--key", f"account={newest['account']}"))
    assert newest["day"] == "2026-01-06" and served.items() <= newest.items()
    client.shutdown(nosave=True)
    assert project.run(code=1)["failed_pushes"]


def test_a_training_set_equals_duckdbs_and_its_manifest_repeats_it(project):
    project.call("init", project.folder, "--events", "3000", "--days", "3")
    project.run()
    labels, output, again = (project.folder / f"{name}.parquet" for name in ["labels", "train", "again"])
    project.call("sql", "SELECT account AS buyer, sku, time FROM actions.ordered_v1", "-o", labels)
    sets = ["--use", "account_spend_v1:spend_7d", "sku_interest_v1", "--key", "account=buyer"]
    report = json.loads(project.call("features", "join", labels, "--time", "time", *sets, "-o", output, "--json"))
    assert 0 < report["sets"][0]["match_rate"] < 1

    def newest_day(name, key):
        files = f"'{project.folder}/warehouse/features/{name}/data/*.parquet'"
        return f"LEFT JOIN {files} {name} ON {key} AND {name}.day = (l.time AT TIME ZONE 'UTC')::DATE - 1"

    expected = f"""SELECT l.* EXCLUDE (file_row_number), spend_7d, shown_7d, clicked_7d
        FROM read_parquet('{labels}', file_row_number = true) l
        {newest_day("account_spend_v1", "account = buyer")}
        {newest_day("sku_interest_v1", "sku_interest_v1.sku = l.sku")}
        ORDER BY l.file_row_number"""
    rows = duckdb.sql(f"FROM '{output}'").fetchall()
    assert rows == duckdb.sql(expected).fetchall()

    manifest = json.loads((project.folder / report["manifest"]).read_text())
    assert manifest["sets"][0]["definition"]["from"] == "actions.ordered_v1"
    project.call("sql", "DELETE FROM features.account_spend_v1")
    project.call("table", "expire", "features.account_spend_v1", "--keep", "1")
    project.call("features", "join", "--manifest", report["manifest"], "-o", again)
    assert duckdb.sql(f"FROM '{again}'").fetchall() == rows
    project.call("sql", "SELECT 1 AS buyer", "-o", labels)
    assert "has changed" in project.call("features", "join", "--manifest", report["manifest"], "--json", code=1)

"""The shop on object storage and shared catalogs, read back by PyIceberg."""

import io
import json
import os
import random
import secrets
import select
import shutil

import boto3
import psycopg2
import pyarrow.parquet as pq
import pytest
from conftest import Project, script, verify_in
from proxy import connect, proxy
from pyiceberg.catalog import load_catalog


@pytest.fixture
def bucket():
    bucket = boto3.resource("s3").Bucket(f"test-{secrets.token_hex(4)}")
    bucket.create()
    return bucket


@pytest.fixture
def database(bucket):
    admin = psycopg2.connect(os.environ["TEST_POSTGRES"])
    admin.autocommit = True
    admin.cursor().execute(f'CREATE DATABASE "{bucket.name}"')
    admin.close()
    return os.environ["TEST_POSTGRES"].removesuffix("postgres") + bucket.name


def shop(project, settings, bucket=None):
    script("generate.py", project.folder, "--events", "3000", "--days", "3")
    project.add(settings)
    for file in project.folder.glob("raw/*/*") if bucket else []:
        bucket.upload_file(file, str(file.relative_to(project.folder)))
        project.add(f'sources.clickstream.path = "s3://{bucket.name}/raw/dt={{{{ ds }}}}/*"')


def read_back(project, endpoint=None, **properties):
    properties["s3.endpoint"] = endpoint or os.environ["AWS_ENDPOINT_URL"]
    verify_in(load_catalog("icebrew", **properties), project.folder)
    assert project.run()["tables"] == []
    # Other tests leave their tables in the same catalog.
    project.call("maintain", *(table["table"] for table in json.loads(project.call("status", "--json"))["tables"]))
    project.call("doctor")


def test_two_machines_at_once_on_minio_with_postgres(project, bucket, database, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", f"{os.environ['TEST_CERTIFICATES']}/ca.crt")
    shop(project, f'warehouse = "s3://{bucket.name}/warehouse"\ncatalog.url = "{database}?sslmode=require"', bucket)
    other = Project(tmp_path_factory.mktemp("other"))
    shutil.copy(project.folder / "icebrew.conf", other.folder)
    project.run("--to", "2026-03-01")
    for run in [project.start("run"), other.start("run")]:
        assert (run.communicate(), run.returncode)[1] == 0, run.communicate()[1]
    read_back(project, type="sql", uri=database.replace("postgresql", "postgresql+psycopg2"))
    assert [file.name for file in other.folder.iterdir()] == ["icebrew.conf"]


def test_rest_with_sigv4(project):
    rest, s3 = os.environ["TEST_SEAWEEDFS_REST"], os.environ["TEST_SEAWEEDFS_S3"]
    catalog = f'catalog {{ url = "{rest}", warehouse = "s3://warehouse/", sigv4.service = s3 }}'
    boto3.client("s3", endpoint_url=s3).create_bucket(Bucket="shop")
    shop(project, f'warehouse = "s3://shop"\nstorage.s3.endpoint = "{s3}"\n{catalog}')
    project.run()
    signing = {"rest.sigv4-enabled": "true", "rest.signing-name": "s3", "rest.signing-region": "us-east-1"}
    read_back(project, s3, uri=rest, warehouse="s3://warehouse/", **signing)


def test_rest_with_a_token_and_no_credentials_but_the_catalogs(project):
    catalog = f'catalog {{ url = "{os.environ["TEST_REST"]}", warehouse = shop, token = lasting }}'
    shop(project, f'warehouse = "s3://lake/shop"\nstorage.s3.anonymous = true\n{catalog}')
    project.run()
    read_back(project, uri=os.environ["TEST_REST"], warehouse="shop", token="lasting")


def test_hive(project):
    shop(project, f'catalog.url = "{os.environ["TEST_HIVE"]}"')
    project.run()
    read_back(project, uri=os.environ["TEST_HIVE"])


def test_many_files_and_large_files_over_a_connection_that_breaks(project, bucket):
    chance = random.Random(1)

    def relay(client):
        with connect(os.environ["AWS_ENDPOINT_URL"]) as server:
            while (ready := select.select([client, server], [], [])[0][0]) and (data := ready.recv(1 << 20)):
                if data.startswith(b"HTTP/1.1 2") and chance.random() < 0.05:
                    return
                (server if ready is client else client).sendall(data)

    def events(ids, padding=0):
        return "".join(f'{{"id": {id}, "at": "2026-01-05 12:00", "pad": "{" " * padding}"}}\n' for id in ids)

    for id in range(1100):
        bucket.put_object(Key=f"raw/2026-01-05/50% #{id}+é.jsonl", Body=events([id]))
    bucket.put_object(Key="raw/2026-01-05/large.jsonl", Body=events(range(1100, 11_000), 1000))
    bucket.put_object(Key="raw/2026-01-05/_temporary/0.jsonl", Body=events([-1]))
    with proxy(relay) as port:
        project.add(
            f"""warehouse = "s3://{bucket.name}/50% #1"
            storage.s3.endpoint = "http://127.0.0.1:{port}"
            sources.app {{ path = "s3a://{bucket.name}/raw/{{{{ ds }}}}/*", ready = _SUCCESS }}
            parsers {{ id_v1 {{ path = id, type = long }}, at_v1 {{ path = at, type = timestamp }} }}
            actions.tap_v1 {{ source = app, time = at, columns {{ id = id_v1, at = at_v1 }} }}"""
        )
        assert project.run()["sources"] == []
        bucket.put_object(Key="raw/2026-01-05/_SUCCESS", Body="")
        project.run()
        assert project.sql("SELECT count(DISTINCT id), count(*), min(id) FROM actions.tap_v1") == [(11_000, 11_000, 0)]

        noise = "SELECT value AS id, random() AS a, random() AS b, random() AS c FROM generate_series(1, 900000)"
        project.call("sql", f"CREATE SCHEMA s; CREATE TABLE s.noise AS {noise}")
        project.call("sql", "SELECT * FROM s.noise", "-o", f"s3://{bucket.name}/out/noise.parquet")
        total = project.sql(f"SELECT sum(id) FROM 's3://{bucket.name}/out/*.parquet'")
        assert total == [(900_000 * 900_001 // 2,)]
    assert pq.read_table(io.BytesIO(bucket.Object("out/noise.parquet").get()["Body"].read())).num_rows == 900_000
    in_parts = [file.key for file in bucket.objects.all() if "-" in file.e_tag]
    assert {key.split("/")[0] for key in in_parts} == {"out", "50% #1"}


def test_features_from_and_to_s3(project, bucket):
    project.add(f'warehouse = "s3://{bucket.name}/warehouse"')
    bucket.put_object(Key="values.csv", Body="sku,timestamp,price\na,2026-01-01,5\n")
    bucket.put_object(Key="labels.csv", Body="sku,at\na,2026-01-02\n")
    url = f"s3://{bucket.name}"
    project.call("features", "write", "price_v1", f"{url}/values.csv", "--key", "sku")
    project.call("features", "join", f"{url}/labels.csv", "--time", "at", "--use", "price_v1", "-o", f"{url}/set.csv")
    again = project.call("features", "join", "--manifest", f"{url}/set.csv.manifest.json", "--format", "csv")
    assert again == bucket.Object("set.csv").get()["Body"].read().decode() and again.endswith(",5\n")


def test_doctor_names_each_fault_and_no_secret(project, bucket, database, receiver):
    with proxy(lambda client: None) as closed:
        pass
    wrong_password = database.replace("tester:", "tester:s3cret")
    project.add(
        f"""warehouse = "s3://{bucket.name}-missing/warehouse"
        catalog.url = "{wrong_password}?sslmode=disable"
        online.url = "redis://:s3cret@127.0.0.1:{closed}"
        sources.files.path = "s3://{bucket.name}/raw/*"
        sources.topic.kafka {{ brokers = ["127.0.0.1:{closed}"], topic = events }}
        connections.team {{ kind = slack, url = "http://127.0.0.1:{closed}/s3cret" }}
        connections.fine {{ kind = webhook, url = "http://127.0.0.1:{receiver.server_port}/s3cret" }}"""
    )
    printed = project.call("doctor", "--json", code=1)
    found = {each["subject"]: each["detail"] for each in json.loads(printed)["connections"] if not each["ok"]}
    causes = {
        "catalog": "password authentication failed",
        "warehouse": "bucket does not exist",
        "sources.files": "no file matches",
        "online": "refused",
        "connections.team": "refused",
        "sources.topic": "refused",
    }
    assert found.keys() == causes.keys() and all(causes[key] in found[key] for key in causes), found
    assert "s3cret" not in printed and receiver.calls == []

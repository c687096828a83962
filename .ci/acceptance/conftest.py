"""Acceptance tests: the real binary on public data, read back by other engines."""

import contextlib
import importlib
import json
import os
import socket
import subprocess
import sys
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from unittest import mock

import chdb
import psycopg2
import pytest
import redis
from pyiceberg.catalog.sql import SqlCatalog

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"
HOSTILE = 'it\'s a "\\" $(touch made); --\t`x`'

# Without it, a test would send its requests to AWS.
assert os.environ.get("AWS_ENDPOINT_URL", "").startswith("http://127.0.0.1:"), "use `cargo xtask test --services`"


def clickhouse(table, columns):
    return (
        chdb.query(f"SELECT {columns} FROM icebergLocal('{table.location().removeprefix('file://')}')").data().strip()
    )


def script(name, *arguments):
    done = subprocess.run([sys.executable, SHARED / "shop" / name, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def verify_in(catalog, raw_folder):
    """The shop's reference check, with the tables read from another catalog than SQLite's."""
    with mock.patch("sys.path", [str(SHARED / "shop"), *sys.path]), mock.patch("sys.argv", ["", str(raw_folder)]):
        verify = importlib.import_module("verify")
        with mock.patch.object(verify, "SqlCatalog", return_value=catalog):
            assert not verify.main()


class Project:
    def __init__(self, folder):
        self.folder = folder

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def add(self, text):
        with (self.folder / "icebrew.conf").open("a") as file:
            file.write(f"\n{text}\n")

    def start(self, *arguments, **variables):
        command = [os.environ["ICEBREW"], "-C", self.folder, *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, text=True, env=os.environ | variables, **pipes)

    def call(self, *arguments, code=0):
        command = [os.environ["ICEBREW"], "-C", self.folder, *arguments]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == code, done.stderr
        return done.stdout

    def run(self, *arguments, code=0):
        return json.loads(self.call("run", "--json", *arguments, code=code))

    def sql(self, query):
        return [tuple(row.values()) for row in json.loads(self.call("sql", "--json", query))]

    def catalog(self):
        warehouse = self.folder / "warehouse"
        warehouse.mkdir(exist_ok=True)
        return SqlCatalog("icebrew", uri=f"sqlite:///{warehouse}/catalog.db", warehouse=f"file://{warehouse}")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "null")
        status, headers = self.server.answers.pop(0) if self.server.answers else (200, {})
        self.server.calls.append({"at": time.monotonic(), "path": self.path, "body": body, "headers": self.headers})
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()

    do_GET = do_POST


@pytest.fixture
def receiver():
    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.answers, server.calls = [], []
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition):
    deadline = time.monotonic() + 30
    while True:
        with contextlib.suppress(redis.ConnectionError):
            if condition():
                return
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def start_redis(tmp_path_factory):
    """Returns the port and a client. `{port}` in an option stands for the port."""
    servers = []

    def start(*options, **client_options):
        port = free_port()
        options = [str(option).format(port=port) for option in ["--port", port, *options]]
        command = ["redis-server", "--bind", "127.0.0.1", "--save", "", *options]
        servers.append(subprocess.Popen(command, cwd=tmp_path_factory.mktemp("redis"), stdout=subprocess.DEVNULL))
        client = redis.Redis("127.0.0.1", port, protocol=2, **client_options)
        wait_for(client.ping)
        return port, client

    yield start
    for server in servers:
        server.kill()
        server.wait()


@pytest.fixture
def database(monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", f"{os.environ['TEST_CERTIFICATES']}/ca.crt")
    name, server = f"t{uuid.uuid4().hex}", psycopg2.connect(os.environ["TEST_POSTGRES"])
    server.autocommit = True
    server.cursor().execute(f"CREATE DATABASE {name}")
    url = f"{os.environ['TEST_POSTGRES'].rpartition('/')[0]}/{name}"
    session = psycopg2.connect(url)
    session.autocommit = True

    def query(sql):
        cursor = session.cursor()
        cursor.execute(sql)
        return cursor.description and cursor.fetchall()

    query.connection = {"kind": "postgres", "url": url}
    return query

"""Acceptance tests: the real binary on public data, read back by other engines."""

import importlib
import json
import os
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from unittest import mock

import chdb
import pytest
from pyiceberg.catalog.sql import SqlCatalog

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"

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
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status, headers = self.server.answers.pop(0) if self.server.answers else (200, {})
        self.server.calls.append({"at": time.monotonic(), "path": self.path, "body": body, "headers": self.headers})
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()


@pytest.fixture
def receiver():
    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.answers, server.calls = [], []
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()

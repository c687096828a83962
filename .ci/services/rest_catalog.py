"""A REST catalog over PyIceberg's own commit logic, with what SeaweedFS's lacks.

It has a prefix, pages of two, OAuth2 tokens that it revokes early, and MinIO credentials for one table's folder.
"""

import json
import secrets
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from os import environ
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import boto3
from pyiceberg import exceptions
from pyiceberg.catalog import MetastoreCatalog
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import CommitTableRequest, Table
from pyiceberg.table.sorting import SortOrder

Json = dict[str, Any]

USES_PER_TOKEN = 40
# Far less than MinIO's own, so that every test renews.
CREDENTIAL_LIFE_MS = 4000
MISSING = (exceptions.NoSuchTableError, exceptions.NoSuchNamespaceError)
TAKEN = (
    exceptions.CommitFailedException,
    exceptions.TableAlreadyExistsError,
    exceptions.NamespaceAlreadyExistsError,
    exceptions.NamespaceNotEmptyError,
)

ENDPOINT = {"s3.endpoint": environ["AWS_ENDPOINT_URL"]}
catalog = SqlCatalog("rest", uri="sqlite:///rest.db", warehouse="s3://lake/rest", **ENDPOINT)
sts, lock = boto3.client("sts"), threading.Lock()
tokens = {"lasting": float("inf")}
keys_by_folder: dict[str, Json] = {}


def credentials(folder: str) -> Json:
    if folder not in keys_by_folder:
        bucket, _, prefix = folder.removeprefix("s3://").partition("/")
        objects = {"Action": "s3:*", "Resource": f"arn:aws:s3:::{bucket}/{prefix}/*"}
        only_there = {"StringLike": {"s3:prefix": f"{prefix}/*"}}
        listing = {"Action": "s3:ListBucket", "Resource": f"arn:aws:s3:::{bucket}", "Condition": only_there}
        policy = {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", **each} for each in (objects, listing)]}
        role = {"RoleArn": "arn:aws:iam::000000000000:role/tables", "RoleSessionName": "rest"}
        keys_by_folder[folder] = sts.assume_role(Policy=json.dumps(policy), **role)["Credentials"]
    keys = keys_by_folder[folder]
    return {
        "s3.access-key-id": keys["AccessKeyId"],
        "s3.secret-access-key": keys["SecretAccessKey"],
        "s3.session-token": keys["SessionToken"],
        "s3.session-token-expires-at-ms": str(int(time.time() * 1000) + CREDENTIAL_LIFE_MS),
    }


def described(table: Any) -> Json:
    return {"metadata-location": table.metadata_location, "metadata": json.loads(table.metadata.model_dump_json())}


def loaded(table: Table) -> Json:
    vended = [{"prefix": table.location(), "config": credentials(table.location())}]
    return described(table) | {"config": ENDPOINT, "storage-credentials": vended}


def page(key: str, items: list[Any], query: Json) -> Json:
    start = int(query.get("pageToken") or 0)
    return {key: items[start : start + 2], "next-page-token": str(start + 2) if start + 2 < len(items) else None}


def create(name: tuple[str, ...], body: Json) -> Table:
    layout = Schema(**body["schema"]), body.get("location"), PartitionSpec(**body["partition-spec"])
    make = MetastoreCatalog._create_staged_table if body["stage-create"] else SqlCatalog.create_table
    return make(catalog, name, *layout, SortOrder(**body["write-order"]), body["properties"])


def answer(method: str, path: list[str], query: Json, body: Json) -> Json:
    namespace = tuple(path[1].split("\x1f")) if path[1:] else ()
    match method, path:
        case "GET", ["namespaces"]:
            parent = tuple(query["parent"].split("\x1f")) if "parent" in query else ()
            return page("namespaces", sorted(catalog.list_namespaces(parent)), query)
        case "POST", ["namespaces"]:
            catalog.create_namespace(tuple(body["namespace"]))
        case "GET", ["namespaces", _]:
            return {"namespace": namespace, "properties": catalog.load_namespace_properties(namespace)}
        case "DELETE", ["namespaces", _]:
            catalog.drop_namespace(namespace)
        case "GET", ["namespaces", _, "tables"]:
            names = [{"namespace": namespace, "name": name[-1]} for name in sorted(catalog.list_tables(namespace))]
            return page("identifiers", names, query)
        case "POST", ["namespaces", _, "tables"]:
            return loaded(create((*namespace, body["name"]), body))
        case "POST", ["namespaces", _, "register"]:
            return loaded(catalog.register_table((*namespace, body["name"]), body["metadata-location"]))
        case "GET", ["namespaces", _, "tables", table]:
            return loaded(catalog.load_table((*namespace, table)))
        case "DELETE", ["namespaces", _, "tables", table]:
            catalog.drop_table((*namespace, table))
        case "POST", ["namespaces", _, "tables", table]:
            request, named = CommitTableRequest(**body), Table.__new__(Table)
            named._identifier = (*namespace, table)
            return described(catalog.commit_table(named, request.requirements, request.updates))
        case "POST", ["tables", "rename"]:
            catalog.rename_table(*((*body[end]["namespace"], body[end]["name"]) for end in ("source", "destination")))
        case _:
            raise NotImplementedError(path)
    return {}


class Handler(BaseHTTPRequestHandler):
    def respond(self) -> tuple[int, Json]:
        url, content = urlsplit(self.path), self.rfile.read(int(self.headers["Content-Length"] or 0)).decode()
        if url.path == "/v1/oauth/tokens":
            if dict(parse_qsl(content)).get("client_secret") != "s3cret":
                return 401, {"error": "invalid_client"}
            tokens[token := secrets.token_hex()] = USES_PER_TOKEN
            return 200, {"access_token": token, "token_type": "bearer", "expires_in": 3600}
        token, query = (self.headers["Authorization"] or "").removeprefix("Bearer "), dict(parse_qsl(url.query))
        if tokens.get(token, 0) <= 0:
            return 401, {"error": {"message": "the token is not valid"}}
        tokens[token] -= 1
        if url.path == "/v1/config" and query.get("warehouse") == "shop":
            return 200, {"defaults": {"prefix": "wrong"}, "overrides": {"prefix": "teams/shop"}}
        path = [unquote(part) for part in url.path.removeprefix("/v1/teams/shop/").split("/")]
        try:
            return 200, answer(self.command, path, query, json.loads(content or "{}"))
        except Exception as error:
            status = 404 if isinstance(error, MISSING) else 409 if isinstance(error, TAKEN) else 400
            return status, {"error": {"message": repr(error), "type": type(error).__name__, "code": status}}

    def serve(self) -> None:
        with lock:
            status, document = self.respond()
        content = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_DELETE = serve


if __name__ == "__main__":
    ThreadingHTTPServer.request_queue_size = 128
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()

"""Streams from librdkafka's mock cluster, behind a gate that adds what the mock lacks: TLS and SASL."""

import gzip
import json
import os
import re
import ssl
import struct
import time
import urllib.request
from contextlib import contextmanager
from datetime import datetime

from confluent_kafka import Producer
from conftest import script, verify_in
from proxy import connect, proxy

SASL_HANDSHAKE, API_VERSIONS, SASL_AUTHENTICATE = 17, 18, 36


class Cluster:
    def __init__(self, **settings):
        self.producer = Producer({"test.mock.num.brokers": 1, "log_level": 0, **settings})
        metadata = self.producer.list_topics("events", timeout=30)
        self.address = f"127.0.0.1:{next(iter(metadata.brokers.values())).port}"

    def send(self, messages, **where):
        for message in messages:
            self.producer.produce("events", message, **where)
        assert self.producer.flush(60) == 0


def eventually(look):
    deadline = time.monotonic() + 60
    while not (found := look()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


@contextmanager
def streaming(project, source):
    """Yields a function that reads the metrics. The stream must end well on SIGTERM."""
    stream = project.start("stream", source, "--metrics-port", "0")
    try:
        url = stream.stderr.readline().split()[-1]
        yield lambda: urllib.request.urlopen(url).read().decode()
        stream.terminate()
        assert stream.wait(60) == 0
    finally:
        stream.kill()
        print(stream.communicate()[1])


def shop_on(project, cluster, more=""):
    script("generate.py", project.folder, "--events", "3000", "--days", "3")
    kafka = f'kafka {{ brokers = "{cluster.address}", topic = events, {more} }}'
    conf = (project.folder / "icebrew.conf").read_text()
    project.write("icebrew.conf", conf.replace('path = "raw/dt={{ ds }}/*"', kafka))
    for file in sorted(project.folder.glob("raw/*/*")):
        noon = datetime.fromisoformat(f"{file.parent.name.removeprefix('dt=')}T12:00Z")
        content = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
        yield content.splitlines(), int(noon.timestamp() * 1000)


def test_the_shop_through_kafka_gives_the_reference_rows(project):
    cluster, sent = Cluster(**{"compression.type": "zstd"}), 0
    for lines, stamp in shop_on(project, cluster):
        cluster.send(lines, timestamp=stamp)
        sent += len(lines)
    project.call("stream", "clickstream", "--until-idle")
    project.run()
    verify_in(project.catalog(), project.folder)
    assert project.catalog().load_table("raw.clickstream").scan().to_arrow().num_rows == sent


def test_a_broken_release_alerts_at_once_and_only_once(project, receiver):
    cluster = Cluster()
    lines, stamp = next(shop_on(project, cluster, "batch_interval = 200ms"))
    hook = f'connections.team {{ kind = webhook, url = "http://127.0.0.1:{receiver.server_port}" }}'
    project.add(f"{hook}\nalerts.data.connection = team")
    clicks = [line for line in lines if json.loads(line)["event"]["name"] == "click"]

    def changes():
        return [(each["state"], each["measure"]) for call in receiver.calls for each in call["body"]["changes"]]

    def send_and_wait(messages):
        def landed():
            return int(re.search(r"messages_total\S+ (\d+)", metrics())[1])

        before = landed()
        cluster.send(messages, timestamp=stamp)
        eventually(lambda: landed() == before + len(messages))

    with streaming(project, "clickstream") as metrics:
        # One broken line by itself is within what `max_rejected` allows a day.
        for messages in (lines, [b"{"], clicks):
            send_and_wait(messages)
        assert changes() == []
        for _ in range(2):
            send_and_wait([click.replace(b'"ios"', b'"tv"').replace(b'"web"', b'"tv"') for click in clicks])
        platforms = "compliance(platform IN ('ios', 'android', 'web')) in the stream"
        assert eventually(changes) == [("failing", platforms)]
        assert re.search(r'check_passed\{measure="compliance.* 0\n', metrics())
        for _ in range(6):
            send_and_wait(clicks)
        send_and_wait([click.replace(b'"device_id"', b'"deviceId"') for click in clicks])
        assert 'icebrew_stream_lag_messages{partition="0",source="clickstream"} 0' in metrics()
    rejected = "rejected rows of click_catalog_v1 in the stream"
    assert changes() == [("failing", platforms), ("recovered", platforms), ("failing", rejected)]


def read_frame(stream):
    if len(size := stream.read(4)) < 4:
        raise EOFError
    return stream.read(int.from_bytes(size))


@contextmanager
def gate(cluster, edit=lambda key, reply: reply):
    """Takes TLS, and SASL PLAIN with the password `s3cret`. `edit` may change each reply."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*(f"{os.environ['TEST_CERTIFICATES']}/tls.{end}" for end in ("crt", "key")))

    def relay(plain):
        with tls.wrap_socket(plain, server_side=True) as client, connect(cluster.address) as broker:
            requests, replies, is_known = client.makefile("rb"), broker.makefile("rb"), False
            while request := read_frame(requests):
                key, version, id = struct.unpack(">hh4s", request[:8])
                if key == SASL_HANDSHAKE:
                    reply = id + struct.pack(">hih5s", 0, 1, 5, b"PLAIN")
                elif key == SASL_AUTHENTICATE:
                    is_known = request.endswith(b"\0ann\0s3cret")
                    reply = id + struct.pack(">hhi", 0 if is_known else 58, -1, 0)
                elif key == API_VERSIONS or is_known:
                    broker.sendall(len(request).to_bytes(4) + request)
                    places = (b"127.0.0.1" + each.to_bytes(4) for each in (broker.getpeername()[1], port))
                    reply = edit(key, read_frame(replies).replace(*places))
                    reply = with_sasl(reply, version) if key == API_VERSIONS and reply[4:6] == b"\0\0" else reply
                else:
                    return
                client.sendall(len(reply).to_bytes(4) + reply)

    with proxy(relay) as port:
        yield port


def with_sasl(versions, version):
    width, tags = (1, b"\0") if version >= 3 else (4, b"")
    added = struct.pack(">3h", SASL_HANDSHAKE, 0, 1) + tags + struct.pack(">3h", SASL_AUTHENTICATE, 0, 0) + tags
    count = int.from_bytes(versions[6 : 6 + width]) + 2
    return versions[:6] + count.to_bytes(width) + added + versions[6 + width :]


def source_behind(project, port, password="s3cret", authority="ca.crt"):
    sasl = f"sasl {{ mechanism = plain, username = ann, password = {password} }}"
    tls = f'ca_file = "{os.environ["TEST_CERTIFICATES"]}/{authority}"' if authority else ""
    kafka = f'brokers = "127.0.0.1:{port}", topic = events, batch_interval = 200ms, {sasl}, {tls}'
    project.write("icebrew.conf", f"sources.app.kafka {{ {kafka} }}")


def test_sasl_over_tls(project):
    cluster = Cluster()
    cluster.send(["{}"] * 3)
    with gate(cluster) as port:
        for wrong, cause in [({"password": "gu3ss"}, "SASL"), ({"authority": None}, "certificate verify failed")]:
            source_behind(project, port, **wrong)
            stream = project.start("stream", "app")
            complaint = stream.communicate(timeout=60)[1]
            assert stream.returncode == 1 and cause in complaint and not re.search("gu3ss|s3cret", complaint), complaint
        source_behind(project, port)
        assert json.loads(project.call("stream", "app", "--until-idle", "--json"))["messages"] == 3


def test_a_partition_that_is_added_is_read_from_its_start(project):
    cluster, is_added = Cluster(), False
    for partition in range(4):
        cluster.send(["{}"] * 5, partition=partition)

    def hide_the_last_partition(key, reply):
        # Metadata, in its flexible versions: the name, an id, a flag, then the partitions' count plus one.
        topic = re.search(rb"\x07events.{17}\x05(.*).{6}$", reply, re.DOTALL) if key == 3 and not is_added else None
        if not topic:
            return reply
        start, each = topic.start(1), len(topic[1]) // 4
        return reply[: start - 1] + b"\x04" + reply[start : start + 3 * each] + reply[start + 4 * each :]

    with gate(cluster, hide_the_last_partition) as port:
        source_behind(project, port)
        with streaming(project, "app") as metrics:
            eventually(lambda: 'messages_total{source="app"} 15' in metrics())
            is_added = True
            eventually(lambda: 'messages_total{source="app"} 20' in metrics())
    assert project.sql('SELECT count(*), min("offset") FROM raw.app WHERE "partition" = 3') == [(5, 0)]

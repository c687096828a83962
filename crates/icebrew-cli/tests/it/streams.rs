//! The real binary against librdkafka's mock cluster.

use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use rand::{RngExt, SeedableRng};
use rdkafka::ClientConfig;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use serde_json::{Value, json};

use crate::Sample;

/// Noon on 5 January 2026, in milliseconds.
const NOON: i64 = 1_767_614_400_000;
const DAY: i64 = 86_400_000;
const ONCE: [&str; 3] = ["stream", "app", "--until-idle"];

struct Topic {
    cluster: MockCluster<'static, DefaultProducerContext>,
    producer: BaseProducer,
    project: Sample,
}

/// Killed when a test ends, however it ends.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn producer(cluster: &MockCluster<DefaultProducerContext>) -> BaseProducer {
    ClientConfig::new().set("bootstrap.servers", cluster.bootstrap_servers()).create().unwrap()
}

impl Topic {
    fn new(interval: &str) -> Self {
        let cluster = MockCluster::new(2).unwrap();
        cluster.create_topic("events", 3, 2).unwrap();
        let (brokers, producer) = (cluster.bootstrap_servers(), producer(&cluster));
        let project = Sample(tempfile::tempdir().unwrap());
        project.write(
            "icebrew.conf",
            &format!(
                r#"sources.app {{ kafka {{ brokers = "{brokers}", topic = events, batch_interval = {interval} }}, max_rejected = 0.5 }}
                parsers {{ id_v1 {{ path = id, type = long }}, at_v1 {{ path = at, type = timestamp, unit = ms }} }}
                actions.tap_v1 {{ source = app, time = at, columns {{ id = id_v1, at = at_v1 }} }}
                features.taps_v1 {{ key = [id], from = "actions.tap_v1", aggregate.taps {{ op = count, windows = [3d] }} }}"#
            ),
        );
        Self { cluster, producer, project }
    }

    fn send_bytes(&self, partition: i32, time: i64, message: &[u8]) {
        self.producer
            .send(BaseRecord::to("events").partition(partition).timestamp(time).key("k").payload(message))
            .unwrap();
    }

    fn send(&self, ids: std::ops::Range<i64>, time: i64) {
        ids.for_each(|id| self.send_bytes(id as i32 % 3, time, json!({ "id": id, "at": time }).to_string().as_bytes()));
        self.producer.flush(Duration::from_secs(60)).unwrap();
    }

    fn start(&self) -> Running {
        Running(self.project.command(&["stream", "app"]).stdout(Stdio::null()).spawn().unwrap())
    }

    fn rows(&self, query: &str) -> String {
        self.project.call(0, &["sql", "--format", "csv", query]).0.lines().skip(1).collect::<Vec<_>>().join(" ")
    }

    fn has_each_once(&self, count: i64) {
        assert_eq!(self.rows("SELECT count(*), count(DISTINCT message) FROM raw.app"), format!("{count},{count}"));
    }

    fn wait_for(&self, count: i64) {
        let (started, query) = (Instant::now(), ["sql", "--json", "SELECT count(*) AS n FROM raw.app"]);
        let landed = || {
            serde_json::from_slice::<Value>(&self.project.command(&query).output().unwrap().stdout).unwrap()[0]["n"]
                .as_i64()
        };
        while landed() < Some(count) {
            assert!(started.elapsed() < Duration::from_secs(120), "only {:?} of {count} landed", landed());
            std::thread::sleep(Duration::from_millis(100));
        }
    }
}

#[test]
fn a_stream_that_is_killed_50_times_among_broker_faults_lands_each_message_once() {
    let (mut topic, mut random) = (Topic::new("20ms"), rand::rngs::StdRng::seed_from_u64(7));
    let faults =
        [RDKafkaRespErr::RD_KAFKA_RESP_ERR__TRANSPORT, RDKafkaRespErr::RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION];
    let mut sent = 0;
    for turn in 0..50 {
        // The faults are meant for the consumer.
        topic.producer = producer(&topic.cluster);
        let stream = topic.start();
        let mut send = || {
            topic.send(sent..sent + 20, NOON);
            sent += 20;
            sent
        };
        // However slow the machine, some kills must meet a stream that is committing.
        if turn % 2 == 0 {
            topic.wait_for(send());
        }
        topic.cluster.request_errors(RDKafkaApiKey::Fetch, &faults[..random.random_range(0..=2)]);
        for _ in 0..random.random_range(1..6) {
            send();
            std::thread::sleep(Duration::from_millis(random.random_range(0..80)));
        }
        topic.cluster.partition_leader("events", random.random_range(0..3), Some(random.random_range(1..=2))).unwrap();
        std::thread::sleep(Duration::from_millis(random.random_range(0..50)));
        let broker = random.random_range(1..=2);
        if turn % 3 == 0 {
            topic.cluster.broker_down(broker).unwrap();
            std::thread::sleep(Duration::from_millis(random.random_range(0..100)));
        }
        drop(stream);
        topic.cluster.broker_up(broker).unwrap();
    }
    topic.project.call(0, &ONCE);
    topic.has_each_once(sent);
}

#[test]
fn two_consumers_a_zombie_and_an_outage_double_nothing_and_small_files_are_compacted() {
    let topic = Topic::new("20ms");
    let signal = |name: &str, stream: &Running| {
        assert!(
            std::process::Command::new("sh")
                .args(["-c", &format!("kill -{name} {}", stream.0.id())])
                .status()
                .unwrap()
                .success()
        );
    };
    let mut streams = [topic.start(), topic.start()];
    for turn in 0..60 {
        topic.send(turn * 5..turn * 5 + 5, NOON);
        topic.wait_for(turn * 5 + 5);
    }
    topic.cluster.broker_down(-1).unwrap();
    // With the brokers down it holds no lock of SQLite's, which would stop the other too.
    std::thread::sleep(Duration::from_secs(3));
    signal("STOP", &streams[0]);
    topic.cluster.broker_up(-1).unwrap();
    topic.send(300..400, NOON);
    topic.wait_for(400);
    signal("CONT", &streams[0]);
    topic.send(400..500, NOON);
    topic.wait_for(500);
    for stream in &mut streams {
        signal("TERM", stream);
        assert!(stream.0.wait().unwrap().success());
    }
    topic.has_each_once(500);
    assert!(topic.rows("SELECT count(*) FROM raw.app.files").parse::<u32>().unwrap() < 50);
}

#[test]
fn actions_read_messages_by_arrival_day_and_build_only_what_is_new() {
    let topic = Topic::new("10s");
    assert!(topic.project.call(1, &["run"]).1.contains("icebrew stream app"));
    topic.send_bytes(2, NOON, format!("{{\n  \"id\": 100,\n  \"at\": {NOON}\n}}\n").as_bytes());
    topic.send_bytes(2, NOON, b"{\"id\": \xff}");
    topic.send_bytes(2, NOON, b"{\"note\": \"a\nb\"}");
    topic.send(0..6, NOON);
    topic.send(6..7, NOON + 2 * DAY);
    assert_eq!(topic.project.json(0, &ONCE)["messages"], 10);
    assert_eq!(
        topic.rows(
            "SELECT key, \"partition\", \"offset\", encode(message_bytes, 'hex') FROM raw.app WHERE message IS NULL"
        ),
        "k,2,1,7b226964223a20ff7d"
    );
    topic.project.call(0, &["run"]);
    assert_eq!(
        topic.rows("SELECT arrival_day, count(*) FROM actions.tap_v1 GROUP BY 1 ORDER BY 1"),
        "2026-01-05,7 2026-01-07,1"
    );
    assert_eq!(topic.rows("SELECT file, line FROM rejects.app ORDER BY line"), "raw.app/2,1 raw.app/2,2");
    assert_eq!(topic.rows("SELECT count(*) FROM features.taps_v1 GROUP BY day ORDER BY day"), "7 7 8");

    topic.send(7..9, NOON + 2 * DAY);
    assert_eq!(topic.project.json(0, &ONCE)["messages"], 2);
    assert_eq!(topic.project.json(0, &["run"])["sources"][0]["lines"], 3);
    topic.project.call(0, &["table", "compact", "raw.app"]);
    assert_eq!(topic.project.json(0, &ONCE)["commits"], 0);
    assert_eq!(topic.project.json(0, &["run"])["tables"], json!([]));
}

#[test]
fn offsets_lost_to_retention_are_an_error_until_the_loss_is_allowed() {
    let topic = Topic::new("10s");
    topic.send(0..3, NOON);
    topic.project.call(0, &ONCE);
    // The mock keeps 5 MB of a partition.
    for _ in 0..16 {
        topic.send_bytes(1, NOON, &[b' '; 500_000]);
        topic.send(0..0, NOON);
    }
    let complaint = topic.project.call(1, &ONCE).1;
    assert!(complaint.contains("offsets 1 to ") && complaint.contains("of partition 1 were deleted"), "{complaint}");
    assert!(topic.project.call(1, &["doctor"]).0.contains("FAILED  sources.app: offsets 1 to "));
    topic.has_each_once(3);
    assert!(topic.project.call(0, &[&ONCE[..], &["--allow-loss"]].concat()).1.contains("were deleted"));
    assert_eq!(topic.rows("SELECT max(\"offset\") FROM raw.app"), "16");
    topic.project.call(0, &["doctor"]);
}

#[test]
fn the_marks_of_transactions_are_passed() {
    let mut topic = Topic::new("10s");
    let (brokers, patience) = (topic.cluster.bootstrap_servers(), Duration::from_secs(30));
    topic.producer =
        ClientConfig::new().set("bootstrap.servers", brokers).set("transactional.id", "t").create().unwrap();
    topic.producer.init_transactions(patience).unwrap();
    for ids in [0..4, 4..9] {
        topic.producer.begin_transaction().unwrap();
        topic.send(ids, NOON);
        topic.producer.commit_transaction(patience).unwrap();
    }
    assert_eq!(topic.project.json(0, &ONCE)["lag"], json!({ "0": 0, "1": 0, "2": 0 }));
    topic.has_each_once(9);
}

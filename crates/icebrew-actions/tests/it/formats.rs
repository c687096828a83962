use std::io::Write;

use icebrew_actions::{MAX_LINE_BYTES, Registry};
use serde_json::json;

use crate::Case;

const ONE: &str = r#"{"at": "2026-01-05", "kind": "x", "n": 1}"#;
const TWO: &str = r#"{"at": "2026-01-05", "kind": "x", "n": 2}"#;

fn case() -> Case {
    Case::with(Registry::default(), json!({ "n": { "path": "n", "type": "int" } }), json!({ "match": { "kind": "x" } }))
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn every_way_of_saving_the_events_gives_the_same_rows() {
    let lines = format!("{ONE}\n{TWO}\n");
    let pretty = |event: &str| event.replace(", ", ",\n  ");
    let files: [(&str, Vec<u8>); 11] = [
        ("a.jsonl", format!("\u{feff}\r\n{ONE}\r\n  \r\n{TWO}").into()),
        ("a.jsonl", format!("{ONE}\r{TWO}\r").into()),
        ("a.jsonl", format!("\u{feff}{lines}").encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("a.json", format!("[{ONE},{TWO}]").into()),
        ("a.json", format!("[\n{},\n{}\n]\n", pretty(ONE), pretty(TWO)).into()),
        ("a.json", format!("{}\n{}", pretty(ONE), pretty(TWO)).into()),
        ("a.jsonl.GZ", [gzip(&format!("{ONE}\n")), gzip(TWO)].concat()),
        ("a.zst", zstd::encode_all(lines.as_bytes(), 1).unwrap()),
        ("a.csv", b"at,kind,n\n2026-01-05,x,1\n2026-01-05,x,2.0\n".to_vec()),
        ("a.csv.gz", gzip("Events\n\nAT;Kind;N\n2026-01-05;x;1\n;;\n2026-01-05; x ;2\n")),
        ("a.jsonl", format!("{}\n{TWO}", serde_json::Value::from(ONE)).into()),
    ];
    for (name, content) in files {
        assert_eq!(case().read_file(name, &content).await, ["1", "2"], "{}", content.escape_ascii());
    }
}

#[tokio::test]
async fn a_file_that_cannot_be_read_whole_is_named() {
    let many = format!("{ONE}\n").repeat(1000);
    let cut = |bytes: Vec<u8>| bytes[..bytes.len() - 6].to_vec();
    for (name, content, expected) in [
        ("a.gz", cut(gzip(&many)), "the file is cut off"),
        ("a.zst", cut(zstd::encode_all(many.as_bytes(), 1).unwrap()), "the file is cut off"),
        ("a.json", format!("[{ONE},").into(), "the file is cut off"),
        ("a.json", format!("[{ONE}, {{oops}}]").into(), "event 2 cannot be read"),
        ("a.csv", b"at,type,n\n2026-01-05,x,1\n".to_vec(), "no column `kind`"),
        (
            "a.csv",
            b"at,kind,n\n2026-01-05,x,\"1\n2026-01-05,x,2\n".to_vec(),
            "a quote in the row on line 2 is never closed",
        ),
        ("a.parquet", many.into(), "Parquet"),
    ] {
        let error = case().read_file(name, &content).await.concat();
        assert!(error.starts_with(&format!("could not read `{name}`")) && error.contains(expected), "{error}");
    }
}

#[tokio::test]
async fn bad_lines_are_kept_with_their_place_and_their_neighbours_survive() {
    let content =
        [b"{\"at\": \n", ONE.as_bytes(), b"\n\n{\"a\": \"caf\xe9\"}\n42\n", ONE.as_bytes(), b"x\n", TWO.as_bytes()]
            .concat();
    let preview = case().preview("test_v1", "a.jsonl", &content).await.unwrap();
    let rejects: Vec<_> =
        preview.rejects.iter().map(|(_, reject)| (reject.line, reject.raw.clone().unwrap())).collect();
    assert_eq!(
        rejects,
        [(1, "{\"at\":".into()), (4, r#"{"a": "caf\xe9"}"#.into()), (5, "42".into()), (6, format!("{ONE}x"))]
    );
    assert_eq!((preview.rows.num_rows(), preview.lines.lines), (2, 6));

    let csv = b"at,kind,n\r\n\r\n2026-01-05,\"x\r\n\",a\r\n2026-01-05,x\r\n2026-01-05,x,3\r\n2026-01-05,x,b\r\n";
    let expected = [
        "3",
        "line 3: n (n): \"a\" is not an int",
        "line 5: the row has 2 cells, and the header 3",
        "line 7: n (n): \"b\" is not an int",
    ];
    assert_eq!(case().read_file("a.csv", csv).await, expected);
}

#[tokio::test]
async fn a_line_past_a_limit_is_one_reject() {
    let nested =
        |depth: usize| ONE.replace('}', &format!(", \"deep\": {}{}}}", "[".repeat(depth - 1), "]".repeat(depth - 1)));
    let long = ONE.replace('}', &format!(", \"pad\": \"{}\"}}", "x".repeat(MAX_LINE_BYTES + (5 << 20))));
    let content = [nested(254), nested(255), long, nested(1_000_000), TWO.to_owned()].join("\n");
    let read = case().read_file("a.jsonl", content.as_bytes()).await;
    assert_eq!(read[..2], ["1", "2"]);
    assert!(read[2].starts_with("line 2: ") && read[2].contains("254 levels"), "{read:?}");
    assert!(read[3].starts_with("line 3: ") && read[3].contains("64 MiB"), "{read:?}");
    assert!(read[4].starts_with("line 4: ") && read.len() == 5, "{read:?}");
}

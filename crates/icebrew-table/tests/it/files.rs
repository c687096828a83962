use crate::{Fixture, text};

async fn read(name: &str, content: &[u8]) -> Result<String, String> {
    let fixture = Fixture::new();
    let path = fixture.folder.path().join(name);
    std::fs::write(&path, content).unwrap();
    let rows = fixture.warehouse.engine().read_local_file(&path).await.map_err(|error| error.to_string())?;
    Ok(text(rows.select_columns(&["sku", "price"]).unwrap()).await)
}

#[tokio::test]
async fn csv_reads_alike_however_it_was_saved() {
    let utf16: Vec<u8> =
        "\u{feff}sku\tprice\r\na, b\t1.5\r\nc\t2\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for content in [
        &b"sku,price\n\"a, b\",1.5\nc,2"[..],
        b"\xef\xbb\xbfsku;price\r\na, b;1.5\r\n;\r\n\r\nc;2\r\n",
        b"Prices in January\n\nsku|price\na, b|1.5\nsku|price\nc|2\n",
        b"Prices,,\n sku , price ,\n\"a, b\", 1.5,\nc,2,\n",
        &utf16,
    ] {
        assert_eq!(read("prices.CSV", content).await.as_deref(), Ok("a, b,1.5 c,2.0"), "{}", content.escape_ascii());
    }
}

#[tokio::test]
async fn a_row_of_totals_or_of_another_width_is_named() {
    assert!(read("prices.csv", b"sku,price\na,1\nTotal,1\n").await.unwrap_err().contains("line 3 looks like a total"));
    let error = read("prices.csv", b"sku,price\na,1\nb,1,5\nc,2\n").await.unwrap_err();
    assert!(error.contains("prices.csv") && error.contains("line 3: the row has 3 cells"), "{error}");
}

#[tokio::test]
async fn numbers_codes_and_times_in_text_files_keep_their_meaning() {
    let fixture = Fixture::with(icebrew_table::Settings { zone: "Asia/Tokyo".parse().unwrap(), ..Default::default() });
    for (name, text) in [
        ("a.csv", "zip,n,country,at,\n007,NA,NA,2026-01-01 09:00:00,\n12,2,SE,2026-01-01T00:00:00Z,\n"),
        ("comma.csv", "id;price\n1;2\n2;1,5\n"),
        ("word.csv", "id,price\n1,2\n2,unknown\n3,4\n4,5\n5,6\n6,7\n"),
        ("sizes.csv", "size\n38\n40\nXL\n"),
        ("array.json", "[\n {\"n\": 1},\n {\"n\": 2}\n]"),
    ] {
        std::fs::write(fixture.folder.path().join(name), text).unwrap();
    }
    fixture
        .script(
            "SELECT * REPLACE (n + 1 AS n) FROM 'a.csv' => 007,,NA,2026-01-01T09:00:00+09:00 12,3,SE,2026-01-01T09:00:00+09:00;
            SELECT max(price) FROM 'comma.csv' => ! line 3: `1,5` in column `price`;
            SELECT max(price) FROM 'word.csv' => ! line 3: `unknown` in column `price`;
            SELECT max(size) FROM 'sizes.csv' => XL;
            SELECT sum(n) FROM 'array.json' => 3",
        )
        .await;
}

#[tokio::test]
async fn a_long_id_is_never_rounded() {
    const ID: &str = "9007199254740993";
    let json = |second| format!("{{\"sku\":{second},\"price\":1}}\n\n{{\"sku\":{ID},\"price\":2}}\n");
    let csv = |second| format!("sku,price\n{second},1\n{ID},2\n");
    for (name, text) in [("a.jsonl", json("2")), ("a.csv", csv("2"))] {
        assert_eq!(read(name, text.as_bytes()).await, Ok(format!("2,1 {ID},2")));
    }
    let nested = json("2.0").replace("\"sku\":", "\"sku\":[{\"id\":").replace(",\"price", "}],\"price");
    for (name, text) in [("a.jsonl", json("2.0")), ("a.jsonl", nested), ("a.csv", csv("2.0"))] {
        let error = read(name, text.as_bytes()).await.unwrap_err();
        assert!(error.contains(&format!("line 3: `{ID}` would be rounded, since column `sku")), "{error}");
    }
}

#[tokio::test]
async fn a_value_that_cannot_be_read_is_named_by_its_line() {
    let error = read("a.jsonl", b"{\"price\":1}\n\n{\"price\":NaN}\n").await.unwrap_err();
    assert!(error.contains("line 3 is not valid JSON: expected value at column 10"), "{error}");
    let error = read("a.csv", b"prices\n\nsku,price\n9999-12-31,1\n\n2026-02-30,2\n").await.unwrap_err();
    assert!(error.contains("line 6: `2026-02-30` in column `sku` is no date"), "{error}");
    let error = read("a.csv", b"sku;price\na;1 234,5\n").await.unwrap_err();
    assert!(error.contains("line 2: `1 234,5` in column `price`"), "{error}");
}

#[tokio::test]
async fn row_groups_come_in_the_order_of_their_file() {
    use parquet::file::properties::WriterProperties;
    let fixture = Fixture::new();
    let (path, rows) = (fixture.folder.path().join("a.parquet"), fixture.rows("FROM range(50000)").await);
    let (file, schema) = (std::fs::File::create(&path).unwrap(), rows.schema().inner().clone());
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(999)).build();
    let mut writer = parquet::arrow::ArrowWriter::try_new(file, schema, Some(properties)).unwrap();
    rows.clone().collect().await.unwrap().iter().for_each(|batch| writer.write(batch).unwrap());
    writer.close().unwrap();
    assert_eq!(text(fixture.warehouse.engine().read_local_file(&path).await.unwrap()).await, text(rows).await);
}

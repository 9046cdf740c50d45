//! Files as spreadsheets, databases and scripts save them. Each loads to the rows of a clean one, or
//! is refused with the option that settles it.

use std::io::{Cursor, Read, Write as _};

use ferryline::{Decimal, Error, ErrorCode, Format, Load, Result};
use serde_json::{Value, json};

use crate::support::*;

const SALES: &str = "node.Sale = { key = ['id'], columns = { id = 'int64', shop_name = 'string?', price = 'float64?', day = 'date?', at = 'timestamp?', paid = 'bool?' } }";
const CLEAN: &str = "id,shop_name,price,day,at,paid\n\
                     1000,Café €,1.234,2024-03-04,2024-03-04T13:05:00Z,true\n\
                     2, two ,-1234.5,2024-12-31,,false\n";
const OBJECTS: [&str; 2] = [
    r#"{"id": 1000, "shop_name": "Café €", "price": 1.234, "day": "2024-03-04", "at": "2024-03-04T13:05:00Z", "paid": true}"#,
    r#"{"ID": "2", "shopName": " two ", "price": "-1234.5", "day": "31 Dec 2024", "paid": false}"#,
];

fn file(bytes: impl Into<Vec<u8>>) -> Load {
    Load::reader("Sale", Cursor::new(bytes.into()))
}

pub fn gzipped(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn utf16(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(order).collect()
}

fn windows_1252(text: &str) -> Vec<u8> {
    text.chars()
        .map(|c| if c == '€' { 0x80 } else { c as u8 })
        .collect()
}

/// Yields one byte at a time, so that everything is split between reads.
struct Trickle(Cursor<Vec<u8>>);

impl Read for Trickle {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let length = buffer.len().min(1);
        self.0.read(&mut buffer[..length])
    }
}

async fn sales(load: Load) -> Result<Vec<Value>> {
    let handle = Site::memory().create_with(SALES).await;
    let loaded = handle.main.load(load).await;
    let rows = handle.sql("SELECT * FROM Sale ORDER BY id").await;
    assert!(loaded.is_ok() || rows.is_empty());
    loaded.map(|_| rows)
}

async fn column(name: &str, load: Load) -> Value {
    sales(load)
        .await
        .unwrap()
        .iter()
        .map(|row| row[name].clone())
        .collect()
}

async fn refusal(load: Load) -> Error {
    sales(load).await.unwrap_err()
}

#[test]
fn f1_every_usual_form_of_a_file_loads_the_same_rows() {
    let (lines, array) = (
        OBJECTS.join("\r\n"),
        format!(
            "[\n {},\n {}\n]\n",
            OBJECTS[0],
            OBJECTS[1].replace(", ", ",\n")
        ),
    );
    let (marked, tabs) = (
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN.replace(',', "\t"),
    );
    let forms: Vec<Vec<u8>> = vec![
        marked.clone().into(),
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
        utf16(&format!("\u{feff}{tabs}"), u16::to_le_bytes),
        gzipped(CLEAN),
        [gzipped(&CLEAN[..20]), gzipped(&CLEAN[20..])].concat(),
        tabs.into(),
        CLEAN.replace(',', "|").into(),
        CLEAN.replace(',', ", ").replace("Café €", "\"Café €\"").into(),
        CLEAN.replacen(',', " , ", 5).into(),
        CLEAN.replace('\n', ",,\n\n,,,,,,,\n").into(),
        format!("\"Sales\" of 2024\nExported,today,,,,\n\n{CLEAN}").into(),
        format!("sep=;\r{}", CLEAN.replace(',', ";").replace('\n', "\r")).into(),
        "Paid; Shop Name ;PRICE;Day;At;Id\nyes;Café €;1,234;04.03.2024;04.03.2024 13:05;1.000\nno; two ;-1.234,50;31.12.2024;;2\n".into(),
        "id,shop_name,price,day,at,paid\n\"1,000\",Café €,1.234,3/4/2024,3/4/2024 1:05 PM,Y\n+2, two ,\"-1,234.50\",12/31/2024 0:00,,N\n".into(),
        "id,shop_name,price,day,at,paid\n1000.0,Café €,1234e-3,\"Mar 4, 2024\",2024-03-04 14:05:00+01,t\n2, two ,\u{2212}1 234.5,20241231,,0\n".into(),
        format!("\u{feff}{lines}").into(),
        utf16(&format!("\u{feff}{array}"), u16::to_le_bytes),
        gzipped(&array),
    ];
    run(async {
        let clean = sales(file(CLEAN)).await.unwrap();
        assert_eq!(clean[1], serde_json::from_str::<Value>(OBJECTS[0]).unwrap());
        for form in forms {
            let shown = String::from_utf8_lossy(&form).into_owned();
            assert_eq!(
                sales(file(form.clone())).await.as_ref(),
                Ok(&clean),
                "{shown}"
            );
            assert_eq!(
                sales(Load::reader("Sale", Trickle(Cursor::new(form))))
                    .await
                    .as_ref(),
                Ok(&clean),
                "{shown}"
            );
        }
    });
}

#[test]
fn text_in_another_encoding_is_refused_until_that_is_named() {
    let named = |name: &[u8]| [b"id,shop_name\n1,", name].concat();
    let cases = [
        (named(b"Dvo\xf8\xe1k"), "windows-1250", "Dvořák"),
        (named(b"\xd3\xf4\xe0"), "windows-1251", "Уфа"),
        (
            windows_1252("id,shop_name\n1,Café €"),
            "windows-1252",
            "Café €",
        ),
        (
            windows_1252(r#"{"id": 1, "shop_name": "é"}"#),
            "latin1",
            "é",
        ),
        (
            utf16("id,shop_name\n1,ł", u16::to_le_bytes),
            "utf-16le",
            "ł",
        ),
    ];
    run(async {
        for (bytes, encoding, name) in cases {
            let error = refusal(file(bytes.clone()).rejects(true)).await;
            assert!(error.hint().contains("`encoding`"), "{error}");
            assert!(error.position().is_some(), "{error}");
            assert_eq!(
                code(&file(bytes.clone()).infer_schema().await),
                Some(ErrorCode::Invalid)
            );
            assert_eq!(
                column("shop_name", file(bytes).encoding(encoding)).await[0],
                name
            );
        }
    });
}

#[test]
fn the_last_row_of_a_long_file_settles_how_the_first_is_read() {
    run(async {
        let filler: String = (2..30_000).map(|id| format!("{id};;\n")).collect();
        for (last, day, price) in [
            ("13/01/2024;0,5", "2024-02-01", 1234.0),
            ("01/13/2024;0.5", "2024-01-02", 1.234),
        ] {
            let rows = sales(file(format!(
                "id;day;price\n1;01/02/2024;1.234\n{filler}30000;{last}\n"
            )))
            .await
            .unwrap();
            assert_eq!(
                (rows.len(), &rows[0]["day"], &rows[0]["price"]),
                (30_000, &json!(day), &json!(price))
            );
        }
    });
}

#[test]
fn what_is_truly_ambiguous_names_the_option_that_settles_it_and_is_never_set_aside() {
    type Settle = fn(Load) -> Load;
    let (day_first, comma): (Settle, Settle) = (
        |load| load.date_format("%d/%m/%Y"),
        |load| load.decimal(Decimal::Comma),
    );
    let cases: [(&[u8], _, Settle, _, _); 7] = [
        (
            b"id,day\n1,01/02/2024\n",
            "`date_format`",
            day_first,
            "day",
            json!("2024-02-01"),
        ),
        (
            b"id,day\n1,01/02/2024\n2,13/01/2024\n3,01/13/2024\n",
            "`date_format`",
            day_first,
            "day",
            json!("2024-02-01"),
        ),
        (
            b"\n{\"id\": 1, \"day\": \"01/02/2024\"}",
            "`date_format`",
            day_first,
            "day",
            json!("2024-02-01"),
        ),
        (
            b"id;price\n1;1,234\n",
            "`decimal`",
            comma,
            "price",
            json!(1.234),
        ),
        (
            b"id;price\n1;1.234\n",
            "`decimal`",
            |load| load.decimal(Decimal::Point),
            "price",
            json!(1.234),
        ),
        (
            b"id,price\n1,\"1,234\"\n",
            "`decimal`",
            comma,
            "price",
            json!(1.234),
        ),
        (
            b"id,price\n1,1.234\n2,\"0,5\"\n",
            "`decimal`",
            comma,
            "price",
            json!(1234.0),
        ),
    ];
    run(async {
        for (bytes, option, settle, name, value) in cases {
            let error = refusal(file(bytes).rejects(true)).await;
            assert!(error.hint().contains(option), "{error}: {}", error.hint());
            assert_eq!(error.position(), Some(format!("line 2, column {name}")));
            assert_eq!(
                column(name, settle(file(bytes).rejects(true))).await[0],
                value
            );
        }
    });
}

#[test]
fn what_would_be_misread_is_refused_with_its_place_and_cause() {
    let cut = gzipped(CLEAN)[..40].to_vec();
    #[rustfmt::skip]
    let cases = [
        (file("id\n1.234\n"), "line 2, column id", "\"1.234\""),
        (file("id\n1.23457E+15\n"), "line 2, column id", "int64"),
        (file("id,price\n1,NULL\n"), "line 2, column price", "`null` 'NULL'"),
        (file("id,price\n1,12%\n"), "line 2, column price", "\"12%\""),
        (file("id,day\n1,2024-03-04 13:05\n"), "line 2, column day", "date"),
        (file("id,day\n1,13/03/24\n"), "line 2, column day", "`date_format`"),
        (file("id,at\n1,2024/03/04 13:05:00.1234567\n"), "line 2, column at", "microsecond"),
        (file("id,paid\n1,2\n"), "line 2, column paid", "true or false"),
        (file("Title\r\n\r\nid,price\r\n1,x\r\n"), "line 4, column price", "\"x\""),
        (file("7,x\nid,shop_name\n8,y\n"), "line 1, column 7", "pass `columns` a,b"),
        (file("7,x\n8,y\nid,shop_name,price\n9,z,1\n"), "line 1, column 7", "`skip_lines`"),
        (file("id,shop_name\n1,a\nid,shop_name,price\n2,b,1\n"), "line 3", "3 cells"),
        (file("id\tprice\n1.000\t1\n"), "line 2, column id", "`decimal`"),
        (file("id;price\n1;1.5\n").decimal(Decimal::Comma), "line 2, column price", "decimal point"),
        (file("id,at\n1,1700000000000\n").date_format("%s"), "line 2, column at", "timestamp"),
        (file("{\"id\": 4503599627370497.5}"), "line 1, column id", "int64"),
        (file("{\"id\": 1, \"price\": 18446744073709551617}"), "line 1, column price", "rounding"),
        (file("\"Old\nprice\",id\n5,1\n"), "line 1, column Old\nprice", "`rename`"),
        (file("id,k\n1,9.5\n").ignore_extra(true).filter("k > 9").rejects(true), "line 2", "CAST"),
        (file("id\tshop_name\n1\t\"A\" b\n"), "line 2", "`no_quotes`"),
        (file("id,shop_name\n1,a\nid,shop_name\n"), "line 3", "names"),
        (file(",id\n0,1\n"), "line 2", "`ignore_extra`"),
        (file("id,shop_name\n1,a,b\n"), "line 2", "3 cells"),
        (file(*b"id,shop_name\n1,\xc3\xa9\n2,\xe9\n"), "line 3", "UTF-8"),
        (file(*b"id,shop_name\n1,\xe9\n2,\xc3\xa9\n"), "line 2", "`encoding`"),
        (file(*b"\xff\xfei\0d\0\n\0\0\xd81\0"), "line 2", "UTF-16"),
        (file(*b"PK\x03\x04").name("in.csv"), "in.csv", "workbook"),
        (file("7\n8,y\n").columns(["id", "shop_name"]), "line 1", "1 cells"),
        (file("7\n8\nid\n9\n"), "line 1, column 7", "`skip_lines`"),
        (file("{\"id\": 1}").null("NA"), "", "null does not apply"),
        (file(cut), "", "cannot read"),
        (file("{\"id\": 1, \"id\": 2}"), "line 1", "twice"),
        (file("[{\"id\": 1},\n{\"id\": 2}"), "line 2", "never ends"),
        (file("[{\"id\": 1}]\n[{\"id\": 2}]"), "line 2", "more follows"),
        (file("[\n{\"id\": 1},\n{\"id\":\n\"x\"}]"), "line 3, column id", "\"x\""),
        (file("id\n1\n").rename("idd", "id"), "line 1", "did you mean id?"),
        (file("id\n1\n").filter("idd > 0"), "", "idd"),
        (file("{\"id\": 1}").filter("idd IS NULL"), "", "did you mean id?"),
    ];
    run(async {
        for (load, position, cause) in cases {
            let error = refusal(load).await;
            assert_eq!(
                (error.code(), error.position().unwrap_or_default()),
                (ErrorCode::Invalid, position.to_owned()),
                "{error}"
            );
            assert!(
                format!("{error} {}", error.hint()).contains(cause),
                "{error}: {}",
                error.hint()
            );
        }
    });
}

#[test]
fn options_choose_the_columns_and_the_rows() {
    let csv = "Nr,Stock,shop_name\n1,10,a\n2,9,b\n,10,c\n4,,d\n";
    let json = r#"[{"Nr": 1, "Stock": 10, "shop_name": "a"}, {"Nr": 2, "Stock": 9}, {"Stock": 10}, {"Nr": 4}]"#;
    run(async {
        for load in [
            file(csv)
                .rename("Nr", "id")
                .ignore_extra(true)
                .filter("Stock > 9 AND Nr IS NOT NULL"),
            file(json)
                .rename("Nr", "id")
                .rename("Stock", "_")
                .filter("Stock > 9 AND id IS NOT NULL"),
            file(csv)
                .skip_lines(1)
                .columns(["id", "_", "shop_name"])
                .filter("id < 2"),
            file("\n1;x,y;a").columns(["id", "_", "shop_name"]),
            file("id,shop_name,shop name %\n1,a,b").rename("shop name %", "_"),
            file("id\tshop_name\tx\n1\ta\t\"b")
                .no_quotes(true)
                .ignore_extra(true),
            file("\n     [{\"id\": 1, \"shop_name\": \"a\"}]"),
            file("id:shop_name\n1:a").delimiter(':'),
        ] {
            let rows = sales(load).await.unwrap();
            assert_eq!(
                Vec::from_iter(rows.iter().map(|row| json!([row["id"], row["shop_name"]]))),
                [json!([1, "a"])]
            );
        }
    });
}

#[test]
fn input_past_a_limit_is_refused_without_being_read_to_its_end() {
    let endless = |start: &'static str, byte| {
        Load::reader("Sale", start.as_bytes().chain(std::io::repeat(byte)))
    };
    run(async {
        for (load, cause) in [
            (endless("id,shop_name\n1,\"", b'x'), "64 MiB"),
            (endless("{\"id\": ", b'1').format(Format::Jsonl), "64 MiB"),
            (endless("id", b','), "4096 columns"),
        ] {
            let error = refusal(load).await;
            assert!(
                error.code() == ErrorCode::TooLarge && error.message().contains(cause),
                "{error}"
            );
        }
        let handle = Site::memory()
            .with(|s| s.max_decompressed_bytes = 1000)
            .create_with(SALES)
            .await;
        let error = handle
            .main
            .load(file(gzipped(format!("id\n1{}", "\n".repeat(1000)))))
            .await
            .unwrap_err();
        assert!(
            error.code() == ErrorCode::TooLarge && error.hint().contains("max_decompressed_bytes"),
            "{error}"
        );
    });
}

#[test]
fn an_inferred_schema_is_the_narrowest_that_its_file_loads_into() {
    let csv = "People\nId;Zip code;2024;Height (m);Born;Seen;OK;Tags\n1;01234;5;1,5;31.12.1990;2024-01-01 10:00;yes;[1]\n2;99999;;2;01.02.1991;2024-01-02;no;[2.5]\n";
    let of_csv = json!({"Id": "int64", "Zip_code": "string", "_2024": "int64?", "Height_m": "float64", "Born": "date", "Seen": "timestamp", "OK": "string", "Tags": "list<float64>"});
    let lines = format!(
        "{}\n{}",
        json!({"name": "1", "x": 1.0, "v": vec![0.5; 16], "day": "31 Dec 2024"}),
        json!({"name": "b", "x": 2, "late": null})
    );
    let of_lines = json!({"id": "string", "name": "string", "x": "float64", "v": "vector<16>?", "day": "date?", "late": "string?"});
    run(async {
        for (text, columns) in [
            (csv, of_csv),
            (&lines, of_lines),
            (
                "id,tags\n1,a;b;c,\n2,d;e;f,\n",
                json!({"id": "int64", "tags": "string"}),
            ),
            (
                "id;w;m²\n1;1,234;0,5\n2;2,500;1\n",
                json!({"id": "int64", "w": "float64", "m": "float64"}),
            ),
        ] {
            let schema = file(text).infer_schema().await.unwrap();
            assert_eq!(
                serde_json::to_value(&schema).unwrap()["node"]["Sale"]["columns"],
                columns
            );
            let handle = Site::memory().create_with(&schema.to_toml().unwrap()).await;
            assert_eq!(
                handle.main.load(file(text)).await.unwrap().receipt.inserted,
                2
            );
        }
    });
}

//! Loads and exports over HTTP take the options, and give the refusals, of the other routes.

use ferryline::{Load, Write};
use serde_json::{Value, json};

use super::client::*;
use crate::files::dialects::gzipped;
use crate::support::*;
use crate::writes::values::EVERY_TYPE;

#[test]
fn a_load_takes_the_options_of_the_command() {
    run(async {
        let site = Site::folder();
        let server = Served::new(&site, "").await;
        let options = "skip_lines=1&delimiter=:&no_header=true&columns=who,_,age&rename=who=id&decimal=comma&encoding=latin2&where=age>1";
        let request = server.request(&format!("POST /v1/load?type=Person&{options}"));
        Answer::of(request.body(gzipped(b"a:b:c\n=\xb3:x:1.000\nbo:y:1\n")))
            .await
            .ok();
        let exported = server.call("GET /v1/export?type=Person&format=tsv").await;
        assert_eq!(exported.text(), "id\temail\tage\n\"'=ł\"\t\t1000\n");
        assert_eq!(
            server
                .call("GET /v1/export?type=Person&gzip=true")
                .await
                .body[..2],
            *b"\x1f\x8b"
        );
    });
}

#[test]
fn f3_a_value_that_is_no_date_gets_the_same_refusal_by_every_route() {
    run(async {
        let site = Site::folder();
        let (handle, server) = (
            site.create_with(EVERY_TYPE).await,
            Served::start(&site, &[]),
        );
        for value in [json!(1.5), json!(true), json!({"a": 1})] {
            let row = json!({"id": 1, "day": value});
            let request =
                json!({"ops": [{"op": "insert", "type": "All", "rows": [row]}]}).to_string();
            let (lines, array) = (
                row.to_string(),
                site.file("rows.json", json!([row]).to_string()),
            );
            let refusals: [Value; 6] = [
                json!(handle.refusal(Write::new().insert("All", &row)).await),
                json!(
                    handle
                        .main
                        .load(Load::file("All", &array))
                        .await
                        .unwrap_err()
                ),
                site.cli_with_input(&["write", "-", "--json"], &request)
                    .error()
                    .1,
                site.cli_with_input(&["load", "All", "-", "--json"], &lines)
                    .error()
                    .1,
                server.send("POST /v1/write", &request).await.json()["error"].take(),
                server.send("POST /v1/load?type=All", &lines).await.json()["error"].take(),
            ];
            for refusal in refusals {
                assert_eq!(
                    (&refusal["code"], &refusal["message"]),
                    (
                        &json!("invalid"),
                        &json!(format!("column day of All is date, and {value} is not"))
                    )
                );
            }
            let cell = format!("id,day\n1,\"{}\"\n", value.to_string().replace('"', "\"\""));
            assert_eq!(
                site.cli_with_input(&["load", "All", "-", "--json"], &cell)
                    .error()
                    .1["column"],
                "day"
            );
        }
        assert_eq!(handle.table("All").await.rows, 0);
    });
}

//! Where the command finds AWS's credentials, region and endpoint. One mock plays every service.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use serde_json::json;

use crate::http::client::Served;
use crate::support::wire::{listen, refusal, response};
use crate::support::*;

const START_URL: &str = "http://127.0.0.1/start";
/// The cached login is named for the SHA-1 of that.
const LOGIN: &str = ".aws/sso/cache/2a76dd796461638ee53abbca9eb0f5261eca1108.json";

/// A home folder with these profiles, and the `Authorization` of each request to the store.
fn home(profiles: &str) -> (Site, Arc<Mutex<Vec<String>>>) {
    let (mut site, signed) = (Site::folder(), Arc::new(Mutex::new(Vec::new())));
    let seen = signed.clone();
    let url = listen(move |mut exchange| {
        if exchange.header("x-amz-sso_bearer_token") == Some("logged-in") {
            let role = json!({"accessKeyId": "SSO", "secretAccessKey": "s", "sessionToken": "t", "expiration": 1u64 << 42});
            return exchange.send(&response(
                200,
                &[],
                json!({"roleCredentials": role}).to_string(),
            ));
        }
        seen.lock()
            .extend(exchange.header("authorization").map(str::to_owned));
        exchange.send(&refusal(403, "AccessDenied"))
    });
    std::fs::create_dir_all(site.scratch(".aws/sso/cache")).unwrap();
    site.file(".aws/config", profiles.replace("URL", &url));
    site.uri = "s3://bucket/store".to_owned();
    site.variables = vec![
        ("HOME", site.scratch("").display().to_string()),
        ("AWS_ENDPOINT_URL_SSO", url.clone()),
        // Whatever a broken test would send elsewhere ends at the mock too.
        ("HTTPS_PROXY", url),
    ];
    (site, signed)
}

#[test]
fn keys_the_region_and_the_endpoint_come_from_variables_or_else_from_the_profile() {
    let (site, signed) = home(&format!(
        "[default]\nendpoint_url = URL\n\
         [profile work]\nendpoint_url = URL\nregion = eu-west-3\n\
         [profile program]\nendpoint_url = URL\n\
         credential_process = echo '{}'\n\
         [profile sso]\nendpoint_url = URL\nsso_start_url = {START_URL}\nsso_region = us-east-1\n\
         sso_account_id = 1\nsso_role_name = writer\n",
        json!({"Version": 1, "AccessKeyId": "PROGRAM", "SecretAccessKey": "s"}),
    ));
    let keys =
        |name, id| format!("[{name}]\naws_access_key_id = {id}\naws_secret_access_key = s\n");
    site.file(
        ".aws/credentials",
        keys("default", "DEFAULT") + &keys("work", "WORK"),
    );
    site.file(
        LOGIN,
        json!({"accessToken": "logged-in", "expiresAt": "2100-01-01T00:00:00Z"}).to_string(),
    );
    let by_variables = [
        ("AWS_ACCESS_KEY_ID", "VARIABLE"),
        ("AWS_SECRET_ACCESS_KEY", "s"),
    ];
    for (profile, more, key, region) in [
        ("default", &[][..], "DEFAULT", "us-east-1"),
        ("work", &[], "WORK", "eu-west-3"),
        ("work", &[("AWS_REGION", "sa-east-1")], "WORK", "sa-east-1"),
        ("work", &by_variables, "VARIABLE", "eu-west-3"),
        (
            "program",
            &[("PATH", "/usr/bin:/bin")],
            "PROGRAM",
            "us-east-1",
        ),
        ("sso", &[], "SSO", "us-east-1"),
    ] {
        let mut site = site.clone();
        let variables = [("AWS_PROFILE", profile)]
            .into_iter()
            .chain(more.iter().copied());
        site.variables
            .extend(variables.map(|(name, value)| (name, value.to_owned())));
        // The second is read by Lance.
        for command in [
            &["log"][..],
            &["schema", "infer", "s3://bucket/dataset", "--type", "T"],
        ] {
            let error = site.cli(&[command, &["--json"]].concat()).error().1;
            let signature = signed
                .lock()
                .drain(..)
                .next()
                .unwrap_or_else(|| panic!("{error}"));
            let is_right = signature.contains(&format!("={key}/")) && signature.contains(region);
            assert!(
                is_right && error["code"] == "misconfigured",
                "{signature}: {error}"
            );
        }
    }
}

#[test]
fn having_no_credentials_says_where_they_go() {
    let (site, signed) = home("[default]\nendpoint_url = URL\n");
    let (status, error) = site.cli(&["log", "--json"]).error();
    assert_eq!((status, &error["code"]), (1, &json!("misconfigured")));
    assert!(error["hint"].as_str().unwrap().contains("AWS_PROFILE") && signed.lock().is_empty());
}

#[test]
fn credentials_are_fetched_once_and_again_when_they_have_expired() {
    let Some(mut site) = Site::s3() else { return };
    run(async {
        site.create().await;
        // When the next ones expire, and how many were handed out.
        let state = Arc::new(Mutex::new((SystemTime::UNIX_EPOCH, 0)));
        let shared = state.clone();
        let source = listen(move |mut exchange| {
            shared.lock().1 += 1;
            let keys = json!({
                "AccessKeyId": "ferryline", "SecretAccessKey": "not-a-secret", "Token": "",
                "Expiration": humantime::format_rfc3339_seconds(shared.lock().0).to_string(),
            });
            exchange.send(&response(200, &[], keys.to_string()))
        });
        site.variables
            .splice(1..3, [("AWS_CONTAINER_CREDENTIALS_FULL_URI", source)]);
        let server = Served::start(&site, &[]);
        server.ids("main").await;
        *state.lock() = (SystemTime::now() + Duration::from_secs(3600), 0);
        for id in ["ada", "bo"] {
            server.add("main", id).await;
        }
        assert_eq!(state.lock().1, 1);
    });
}

//! Downloads that fail, from a stand-in for the hub. One that succeeds needs the real model, and is in `real`.

use std::sync::{Arc, Mutex};

use super::{fixture_with, search, tools};
use crate::support::web::MockHttpServer;
use crate::support::*;

const FIRST_FILE: &str =
    "/Xenova/all-MiniLM-L6-v2/resolve/751bff37182d3f1213fa05d7196b954e230abad9/tokenizer.json";
const FIRST_FILE_BYTES: usize = 711_661;

fn response(length: usize, sent: usize) -> String {
    format!("HTTP/1.1 200 OK\r\ncontent-length: {length}\r\nconnection: close\r\n\r\n{}", "x".repeat(sent))
}

#[test]
fn only_index_downloads_and_it_keeps_nothing_but_the_pinned_files() {
    let next_response = Arc::new(Mutex::new(String::new()));
    let shared = next_response.clone();
    let storage = MockHttpServer::start(move |_, mut responder| responder.write(&shared.lock().unwrap()));
    let redirect = format!("location: http://{}/file\r\n", storage.address);
    let hub = MockHttpServer::start(move |_, responder| responder.reply(302, &redirect, ""));
    let fixture = fixture_with(&tools());
    let endpoint = format!("http://{}/", hub.address);
    let run = |args: &[&str]| fixture.run_with(args, |command| command.env("HF_ENDPOINT", &endpoint));

    run(&["search", "automobile"]).ok();
    run(&["index", "--off"]).ok();
    run(&["index", "--model", "another"]).fails(2, "Use all-MiniLM-L6-v2");
    assert_eq!(hub.requests("").len(), 0);

    for (sent, cause) in [
        ("HTTP/1.1 404 -\r\ncontent-length: 0\r\n\r\n".to_owned(), "404"),
        (response(FIRST_FILE_BYTES, FIRST_FILE_BYTES), "hash is not the pinned one"),
        (response(FIRST_FILE_BYTES + 1, FIRST_FILE_BYTES + 1), "larger than the pinned file"),
        (response(FIRST_FILE_BYTES, 100), "end of file"),
    ] {
        *next_response.lock().unwrap() = sent;
        assert_error(&run(&["index", "--json"]).json(), "unavailable", cause);
        assert!(!fixture.home.join("search").exists(), "{cause}");
    }
    assert_eq!(hub.requests("").iter().map(|request| &request.target).collect::<Vec<_>>(), [FIRST_FILE; 4]);
    assert_eq!(search(&fixture, "car"), (vec!["rent".to_owned()], String::new()));
}

#[test]
fn a_download_goes_through_the_proxy_of_the_command() {
    let proxy = MockHttpServer::start(|_, responder| responder.reply(403, "", ""));
    // Loopback addresses bypass a proxy. This address does not, and without a proxy it too would reach the stand-in.
    let endpoint = format!("http://0.0.0.0:{}", proxy.address.port());
    let fixture = fixture_with(&tools()).set("HF_ENDPOINT", &endpoint);
    fixture.run(&["start"]).ok();
    let address = format!("http://{}", proxy.address);
    let output = fixture.run_with(&["index", "--json"], |command| command.env("HTTP_PROXY", &address));
    assert_error(&output.json(), "unavailable", "403");
    assert_eq!(proxy.requests("")[0].target, format!("{endpoint}{FIRST_FILE}"));
}

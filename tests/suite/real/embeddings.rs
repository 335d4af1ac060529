//! Search by meaning with the default model, which `tests/real/install` downloads.

use std::fs;

use super::installed;
use crate::support::web::MockHttpServer;
use crate::support::*;

/// Serves the installed model's files as the hub would.
fn hub() -> MockHttpServer {
    MockHttpServer::start(|request, mut responder| {
        let name = request.target.rsplit('/').next().unwrap();
        let content = fs::read(installed("embedding-model").join(name)).unwrap();
        responder.write(&format!(
            "HTTP/1.1 200 OK\r\ncontent-length: {}\r\nconnection: close\r\n\r\n",
            content.len()
        ));
        responder.write_bytes(&content);
    })
}

#[test]
#[ignore = "needs the real model; run tests/real/run"]
fn the_default_model_is_downloaded_once_and_finds_tools_in_other_words() {
    let tool = |name: &str, description: &str| json!({"name": name, "description": description});
    let hub = hub();
    let fixture = Fixture::with_tools(json!([
        tool("get_forecast", "Returns the weather for a city"),
        tool("book_flight", "Reserves a seat with an airline"),
        tool("send_email", "Sends a message to an address"),
        tool("get-tickets", "查询火车余票信息"),
    ]))
    .set("HF_ENDPOINT", format!("http://{}", hub.address))
    .set("MCP_ON_DEMAND_EMBEDDING_TIMEOUT", "50s");
    let best =
        |query: &str| fixture.run(&["search", query, "--json"]).ok().json()["matches"][0]["toolName"].clone();
    assert_eq!(best("will it rain tomorrow"), Value::Null);

    let mut terminal = Terminal::start(fixture.command(&["index"]));
    terminal.expect("/23 MB of all-MiniLM-L6-v2 downloaded");
    assert!(terminal.finish().status.success());
    assert_eq!(best("will it rain tomorrow"), "get_forecast");
    assert_eq!(best("plane to Paris"), "book_flight");
    assert_eq!(best("火车"), "get-tickets");
    for nothing in ["qwertyuiop", "purple elephant dancing", "天气"] {
        assert_eq!(best(nothing), Value::Null, "{nothing}");
    }

    fixture.write_state("search/all-MiniLM-L6-v2/tokenizer.json", "damaged");
    fixture.run(&["shutdown"]).ok();
    assert_contains(fixture.run(&["search", "weather"]).ok().stderr, "tokenizer.json is damaged");
    assert_contains(fixture.run(&["index"]).ok().stdout, "4 tools indexed with all-MiniLM-L6-v2");
    assert_eq!(best("will it rain tomorrow"), "get_forecast");
    let downloads = hub.requests("");
    let names: Vec<_> = downloads.iter().map(|request| request.target.rsplit('/').next().unwrap()).collect();
    assert_eq!(names, ["tokenizer.json", "model_quantized.onnx", "tokenizer.json"]);
}

//! Arguments written as `key=value`, which need no JSON quoting.

use crate::support::*;

fn fixture() -> Fixture {
    let schema = json!({
        "type": "object",
        "required": ["id"],
        "properties": {
            "id": {"type": "string"},
            "n": {"$ref": "#/$defs/Count"},
            "ratio": {"type": "number"},
            "on": {"anyOf": [{"type": "boolean"}, {"type": "null"}]},
            "label": {"type": ["string", "null"]},
            "size": {"anyOf": [{"enum": ["auto"]}, {"type": "integer"}]},
            "level": {"enum": [1, "2"]},
            "ids": {"type": "array", "items": {"type": "string"}},
            "view": {"allOf": [{"properties": {"width": {"type": "integer"}, "name": {"type": "string"}}}]},
            "env": {"type": "object", "additionalProperties": {"type": "string"}},
            "a.b": {"type": "boolean"},
            "free": {},
        },
        "$defs": {"Count": {"type": "integer", "minimum": 1}},
    });
    Fixture::with_tools(
        ["echo", "fail", "reject"].map(|name| json!({"name": name, "inputSchema": schema})).into(),
    )
}

/// The arguments as the server received them, byte for byte.
fn received_arguments(fixture: &Fixture, args: &[&str]) -> String {
    let output = fixture.run(&[&["call", "s", "echo"], args].concat()).ok().stdout;
    output.split_once(r#""structuredContent":"#).unwrap().1.strip_suffix("}}\n").unwrap().to_owned()
}

#[test]
fn values_are_typed_by_the_schema() {
    let fixture = fixture();
    let cases: [(&[&str], _); 11] = [
        (&["id=007", "label=true"], r#"{"id":"007","label":"true"}"#),
        (&["id=a=b", "label="], r#"{"id":"a=b","label":""}"#),
        (&["n=007", "ratio=-.5", "on=True"], r#"{"n":7,"ratio":-0.5,"on":true}"#),
        (
            &["n=123456789012345678901234567890123456789012", "ratio=1.10"],
            r#"{"n":123456789012345678901234567890123456789012,"ratio":1.10}"#,
        ),
        (&["on=null", "label:=null", "id:=5"], r#"{"on":null,"label":null,"id":5}"#),
        (&["size=auto", "level=2"], r#"{"size":"auto","level":"2"}"#),
        (&["size=12", "level=1"], r#"{"size":12,"level":1}"#),
        (&["ids=1", "free=[1]", "a.b=false"], r#"{"ids":["1"],"free":[1],"a.b":false}"#),
        (&["ids=1", "ids=2", "free=007"], r#"{"ids":["1","2"],"free":"007"}"#),
        (
            &["view.width=3", "view.name=3", "env.PORT=80"],
            r#"{"view":{"width":3,"name":"3"},"env":{"PORT":"80"}}"#,
        ),
        (&[r#"{"id":"a","n":1}"#, "n=2", r#"ids=["x"]"#], r#"{"id":"a","n":2,"ids":["x"]}"#),
    ];
    for (args, expected) in cases {
        assert_eq!(received_arguments(&fixture, args), expected);
    }
}

#[test]
fn a_value_from_a_file_is_never_taken_for_a_file_reference() {
    let fixture = fixture();
    fixture.write("secret", "text\n");
    fixture.write("pointer", "file://secret");
    fixture.write("view.json", "{\n\"width\": 1\n}\n");
    let args =
        ["id=@pointer", "label=file://secret", "view=@view.json", "free:=@view.json", "ids=@@scope/pkg"];
    let expected = json!({"id": "file://secret", "label": "text\n", "view": {"width": 1}, "free": {"width": 1}, "ids": ["@scope/pkg"]});
    assert_eq!(serde_json::from_str::<Value>(&received_arguments(&fixture, &args)).unwrap(), expected);
    let piped = fixture.spawn(&["call", "s", "echo", "id=@-"]).with_stdin("piped").finish().ok().json();
    assert_eq!(piped["result"]["structuredContent"]["id"], "piped");
    let missing = fixture.run(&["call", "s", "echo", "id=@scope/pkg"]);
    assert_contains(missing.fails(1, "Failed to read file scope/pkg").stderr, "write @@.");
}

#[test]
fn a_mistake_is_explained_and_never_run() {
    let fixture = fixture();
    for (args, part) in [
        (&["lable=x"][..], "The schema has no argument lable. Did you mean label?"),
        (&["lable:=1"], "Did you mean label?"),
        (&["view.widht=1"], "Did you mean width?"),
        (&["ids.0=a"], "dots reach only into objects"),
        (&["n=1.5"], r#"n must be integer, not "1.5""#),
        (&["ratio=NaN"], "ratio must be number"),
        (&["on=yes"], "on must be boolean or null"),
        (&["size=big"], r#"size must be "auto" or integer"#),
        (&["id=1", "id=2"], "id takes one value"),
    ] {
        let stderr = fixture.run(&[&["call", "s", "echo"], args].concat()).fails(2, part).stderr;
        assert_contains(stderr, "echo takes:\nid: string\n");
    }
    fixture.run(&["call", "s", "echo", "id=two", "words"]).fails(2, "words is not an argument");
    fixture.run(&["call", "s", "echo", "--id", "a"]).fails(2, "as key=value");
    fixture.run(&["call", "s", "echo", "n:=oops"]).fails(2, "n: Invalid JSON");
    assert_eq!(fixture.recorded("s", "call"), [""; 0]);
}

#[test]
fn a_call_that_the_server_rejects_for_its_arguments_shows_the_signature() {
    let fixture = fixture();
    let signature = "takes:\nid: string\n";
    assert_contains(
        fixture.run(&["call", "s", "fail", "--text"]).stdout,
        &format!("it failed\nfail {signature}"),
    );
    assert_contains(
        fixture.call("s", "fail", json!({"id": "a", "n": 0}))["signature"].as_str().unwrap(),
        signature,
    );
    assert_error(&fixture.call("s", "reject", json!({"id": "a", "code": -32602})), "server_error", signature);

    assert_eq!(
        fixture.run(&["call", "s", "fail", "id=a", "--text"]).stdout,
        "it failed\n",
        "the arguments were fine"
    );
    assert!(!fixture.run(&["call", "s", "reject", "id=a"]).stderr.contains(signature));
}

//! `ui`.

use std::process::ExitCode;

use super::console::Console;
use crate::api::{Code, DaemonStatus, Error, Format};
use crate::platform::browser;

pub fn run(console: &Console) -> Result<ExitCode, Error> {
    let answer = console.ask(&console.order_in("status", Format::Json))?;
    let Some(status) =
        answer.reply.as_ref().and_then(|it| serde_json::from_str::<DaemonStatus>(it.as_str()).ok())
    else {
        return console.show(&answer, Format::Text);
    };
    let own = status.url.replace("0.0.0.0", "127.0.0.1").replace("[::]", "[::1]");
    let base = console.client.settings.url.as_ref().filter(|url| url.starts_with("http")).unwrap_or(&own);
    let page = url::Url::parse(base).and_then(|base| base.join("/ui"));
    let page = page
        .map_err(|cause| Code::Unavailable.error(format!("The daemon's address is not a URL: {cause}.")))?;
    browser::open(&page);
    console.say(page.as_str())
}

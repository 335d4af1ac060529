//! Opens a web page for the user.

use std::process::{Command, Stdio};

/// Returns whether there was a browser to start. No shell is involved, so the address stays one word.
pub fn open(url: &url::Url) -> bool {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let has_display = variable("DISPLAY").or(variable("WAYLAND_DISPLAY")).is_some();
    let launcher = variable("BROWSER").or(has_display.then(|| "xdg-open".to_owned()));
    let words = launcher.and_then(|launcher| shlex::split(&launcher)).unwrap_or_default();
    let Some((program, args)) = words.split_first() else { return false };
    let mut command = Command::new(program);
    command.args(args.iter().filter(|arg| *arg != "%s")).arg(url.as_str());
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().is_ok()
}

//! The variables that tell a sandboxed program where its home, its temp folder and its network are.

use std::path::Path;

use super::launch::Launch;
use super::layout::Layout;
use crate::platform::sandbox::network::PROXY_ADDRESS;
use crate::platform::sandbox::spec::PROXY_VARIABLES;

pub fn set(launch: &mut Launch, layout: &Layout, temp: &Path) {
    let command = &mut launch.command;
    command.env("HOME", &layout.private_home).env("TMPDIR", temp).env_remove("TMP").env_remove("TEMP");
    // The relay uses the user's proxy, which the program itself cannot reach.
    for name in PROXY_VARIABLES {
        command.env_remove(name).env_remove(name.to_lowercase());
    }
}

/// Gives a program that has no network namespace, and so no UDP, two ways to reach a host by its name.
pub fn point_to_proxy(launch: &mut Launch) {
    // glibc then asks for names over TCP, which the broker redirects to our resolver, and adds no search domain.
    launch.command.env("RES_OPTIONS", "use-vc").env("LOCALDOMAIN", ".");
    // Programs with a resolver of their own, such as Chromium and those written in Go, use the proxy.
    let proxy = format!("http://{PROXY_ADDRESS}");
    for name in ["HTTP_PROXY", "HTTPS_PROXY"] {
        launch.command.env(name, &proxy).env(name.to_lowercase(), &proxy);
    }
}

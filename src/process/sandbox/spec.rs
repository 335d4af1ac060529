//! Makes the [`Spec`] of a sandbox.

use std::collections::BTreeMap;
use std::path::PathBuf;

use wildmatch::WildMatch;

use super::{grants, links, readable};
use crate::config::{Home, Server, Settings};
use crate::platform::sandbox::links::is_inside_any;
use crate::platform::sandbox::{PROXY_VARIABLES, Spec};
use crate::platform::variables;
use crate::util::{testing, text};

/// Where the desktop and the system's message bus keep their sockets.
const DESKTOP_PATHS: [&str; 5] =
    ["/run/user", "/run/dbus", "/var/run/dbus", "/tmp/.X11-unix", "/tmp/.ICE-unix"];
/// The variables that hold the path of a socket, of a folder of sockets, or of the key to one.
const PATH_VARIABLES: [&str; 4] = ["SSH_AUTH_SOCK", "XDG_RUNTIME_DIR", "WAYLAND_DISPLAY", "XAUTHORITY"];
const BUS_VARIABLES: [&str; 2] = ["DBUS_SESSION_BUS_ADDRESS", "DBUS_SYSTEM_BUS_ADDRESS"];

/// The variables that point to what a sandbox hides or replaces, and the daemon's own, which may hold its token.
#[rustfmt::skip]
const WITHHELD_VARIABLES: [&str; 11] = [
    "SSH_AUTH_SOCK", "SSH_AGENT_PID", "GPG_AGENT_INFO", "DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "DBUS_*", "XDG_*",
    "TMP", "TEMP", "MCP_ON_DEMAND_*",
];

/// Whether a sandboxed program is kept from inheriting this variable. An entry's `env` may still set it.
pub fn is_withheld(name: &str) -> bool {
    WITHHELD_VARIABLES.iter().any(|glob| WildMatch::new(glob).matches(name))
}

/// What all the sandboxes of one daemon have in common.
#[derive(Clone)]
pub struct SandboxBase {
    home: Home,
    /// The daemon's own files.
    hidden: Vec<PathBuf>,
    /// The single files among those, which may lie outside the daemon's folders.
    single_files: Vec<PathBuf>,
    daemon_port: Option<u16>,
    hides_processes: bool,
}

impl SandboxBase {
    pub fn new(home: &Home, settings: &Settings, daemon_port: Option<u16>) -> Self {
        let mut hidden = vec![home.path().to_owned(), home.config().to_owned()];
        // Each of these may be a link that leads out of the config folder.
        let mut single_files = vec![home.servers(), home.settings(), home.package_lock()];
        hidden.push(home.workflows());
        single_files.extend(settings.tls_key.clone());
        hidden.extend(single_files.iter().chain(&settings.socket).cloned());
        Self { home: home.clone(), hidden, single_files, daemon_port, hides_processes: settings.shared }
    }

    /// Returns a sandbox without grants. `variables` are those of whoever starts the program, and name their
    /// desktop and their proxy.
    pub fn empty_spec(&self, private_home: PathBuf, variables: &BTreeMap<String, String>) -> Spec {
        let mut hidden = self.hidden.clone();
        hidden.extend(DESKTOP_PATHS.map(PathBuf::from));
        hidden.extend(desktop_paths(variables));
        hidden.extend(desktop_paths(&variables::own()));
        hidden.sort();
        hidden.dedup();
        Spec {
            private_home,
            hidden,
            daemon_port: self.daemon_port,
            proxy_variables: Self::proxy_variables(variables),
            hides_processes: self.hides_processes,
            landlock_abi_limit: testing::landlock_abi_limit(),
            ..Spec::default()
        }
    }

    /// Returns the sandbox of the session of `server`, or `None` if it has none. `variables` fill the paths of the
    /// grants. This blocks. The error is the rest of a sentence that begins with the server's name.
    pub fn spec_of(
        &self,
        server: &Server,
        variables: &BTreeMap<String, String>,
    ) -> Result<Option<Spec>, String> {
        let Some(sandbox) = &server.launch.sandbox else { return Ok(None) };
        let spec = Spec {
            read: grants::expand_all(&sandbox.read, server, variables)?,
            write: grants::expand_all(&sandbox.write, server, variables)?,
            network: sandbox.network.clone(),
            ..self.empty_spec(server.private_home(&self.home), variables)
        };
        self.check_single_files(&spec)?;
        Ok(Some(spec))
    }

    /// Refuses a grant around one of the daemon's files, unless a hidden folder holds that file. A mount hides a
    /// single file only until the file is replaced, as it is by every edit.
    fn check_single_files(&self, spec: &Spec) -> Result<(), String> {
        let granted = links::real_grants(spec);
        for file in self.single_files.iter().map(|file| links::real_path(file)) {
            if is_inside_any(&file, &granted)
                && !file.parent().is_some_and(|folder| readable::is_hidden(spec, folder))
            {
                return Err(format!(
                    "has a grant around the daemon's file {}, which cannot be kept hidden there; narrow the grant, \
                     or move that file",
                    text::printable_name(&file.to_string_lossy())
                ));
            }
        }
        Ok(())
    }

    /// Returns the variables that name an upstream proxy.
    pub fn proxy_variables(variables: &BTreeMap<String, String>) -> BTreeMap<String, String> {
        let mut proxies = variables.clone();
        proxies.retain(|name, _| PROXY_VARIABLES.iter().any(|proxy| proxy.eq_ignore_ascii_case(name)));
        proxies
    }
}

/// Returns the paths of the SSH agent and the desktop that `variables` name.
fn desktop_paths(variables: &BTreeMap<String, String>) -> Vec<PathBuf> {
    let value_of = |name: &&str| variables::get(variables, name);
    // An address such as `unix:path=/run/bus,guid=…` may be followed by others, after semicolons.
    let bus_fields = BUS_VARIABLES.iter().filter_map(value_of).flat_map(|address| address.split([';', ',']));
    let buses = bus_fields.filter_map(|field| field.trim_start_matches("unix:").strip_prefix("path="));
    let paths = PATH_VARIABLES.iter().filter_map(value_of).chain(buses);
    paths.map(PathBuf::from).filter(|path| path.is_absolute()).collect()
}

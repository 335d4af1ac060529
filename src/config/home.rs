//! The state folder, the config folder, and the paths of the files in them.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::api::{self, Code, Error};
use crate::platform::{files, host_sandbox, paths};

const PROGRAM_FILE: &str = if cfg!(windows) { "mcp-on-demand.exe" } else { "mcp-on-demand" };

#[derive(Clone, Debug)]
pub struct Home {
    state: PathBuf,
    /// The state folder too, unless the daemon must not be able to write its config.
    config: PathBuf,
}

/// `session.json`, which tells scripts where the daemon listens. The Node tool wrote the same fields.
#[derive(Debug, Serialize, Deserialize)]
pub struct SessionFile {
    pub port: u16,
    pub pid: u32,
    pub started: String,
}

/// Returns the name that a daemon gives its `socket` while it shuts down.
pub fn draining_socket(socket: &Path) -> PathBuf {
    socket.with_added_extension("draining")
}

impl Home {
    pub const VARIABLE: &str = "MCP_ON_DEMAND_HOME";
    pub const CONFIG_VARIABLE: &str = "MCP_ON_DEMAND_CONFIG";
    pub const DEFAULT_FOLDER_NAME: &str = ".mcp-on-demand";

    pub fn locate() -> Result<Self, Error> {
        let state = paths::from_variable(Self::VARIABLE)
            .or_else(|| std::env::home_dir().map(|home| home.join(Self::DEFAULT_FOLDER_NAME)));
        let state = state.and_then(|path| std::path::absolute(path).ok()).ok_or_else(|| {
            Code::BadConfig.error("No home folder was found. Set MCP_ON_DEMAND_HOME to an absolute path.")
        })?;
        let config = std::env::var_os(Self::CONFIG_VARIABLE).and_then(|path| std::path::absolute(path).ok());
        Ok(Self { config: config.unwrap_or_else(|| state.clone()), state })
    }

    pub fn create(&self) -> Result<(), Error> {
        files::create_private_dir(&self.state).map_err(|cause| self.write_error(&cause))
    }

    /// Makes the error for a failure to write to the state folder.
    pub fn write_error(&self, cause: &std::io::Error) -> Error {
        if host_sandbox::refused_write(cause) {
            return api::host_sandbox::write_refused(&self.state);
        }
        Code::Unavailable.error(format!(
            "Cannot use the state folder {}: {cause}. Make it writable, or set MCP_ON_DEMAND_HOME to another.",
            self.state.display()
        ))
    }

    pub fn path(&self) -> &Path {
        &self.state
    }

    /// The record of whether a token or a Unix user holds each caller's name.
    pub fn caller_names(&self) -> PathBuf {
        self.state.join("caller-names.json")
    }

    pub fn tokens(&self) -> PathBuf {
        self.state.join("tokens.json")
    }

    pub fn audit(&self) -> PathBuf {
        self.state.join("audit.jsonl")
    }

    pub fn service(&self) -> PathBuf {
        self.state.join("service.json")
    }

    pub fn config(&self) -> &Path {
        &self.config
    }

    pub fn servers(&self) -> PathBuf {
        self.config.join("mcp-configs.json")
    }

    /// The lock file of installed servers.
    pub fn package_lock(&self) -> PathBuf {
        self.config.join("mcp-lock.json")
    }

    /// The folder with the files of installed servers.
    pub fn packages(&self) -> PathBuf {
        self.state.join("packages")
    }

    pub fn settings(&self) -> PathBuf {
        self.config.join("settings.toml")
    }

    pub fn session(&self) -> PathBuf {
        self.state.join("session.json")
    }

    pub fn read_session(&self) -> Option<SessionFile> {
        serde_json::from_slice(&files::read_bounded(&self.session(), 4096).ok()?).ok()
    }

    /// The daemon's lock is not named `daemon.lock`: while a file of that name exists, the Node tool refuses to start.
    pub fn lock(&self) -> PathBuf {
        self.state.join("manager.lock")
    }

    pub fn socket(&self) -> PathBuf {
        self.state.join("manager.sock")
    }

    pub fn token(&self) -> PathBuf {
        self.state.join("token")
    }

    pub fn trust(&self) -> PathBuf {
        self.state.join("trust.json")
    }

    /// Takes the lock that a command holds while it edits a file, so that two edits at once lose nothing.
    pub fn lock_for_editing(&self) -> Result<std::fs::File, Error> {
        self.create()?;
        files::lock_with_timeout(&self.state.join("edit.lock")).map_err(|cause| self.write_error(&cause))
    }

    /// The folder with a record for each connected host.
    pub fn hosts(&self) -> PathBuf {
        self.state.join("hosts")
    }

    /// The folder with copies of hosts' config files from before we edited them.
    pub fn backups(&self) -> PathBuf {
        self.state.join("backups")
    }

    /// The copy of this program that hosts run if it was installed at a path that does not last.
    pub fn program_copy(&self) -> PathBuf {
        self.state.join("bin").join(PROGRAM_FILE)
    }

    /// The copy from which the daemon starts its helpers, on systems that cannot run a deleted file.
    pub fn daemon_program_copy(&self) -> PathBuf {
        self.state.join("bin").join("daemon").join(PROGRAM_FILE)
    }

    pub fn catalogs(&self) -> PathBuf {
        self.state.join("catalogs")
    }

    pub fn credentials(&self, account: &str) -> PathBuf {
        self.state.join("credentials").join(paths::safe_file_stem(account) + ".json")
    }

    /// The folder with each caller's secrets.
    pub fn secrets(&self) -> PathBuf {
        self.state.join("secrets")
    }

    pub fn jobs(&self) -> PathBuf {
        self.state.join("jobs")
    }

    /// The folder with the record of each batch and workflow run.
    pub fn runs(&self) -> PathBuf {
        self.state.join("runs")
    }

    pub fn open_calls(&self) -> PathBuf {
        self.path().join("open-calls.json")
    }

    pub fn workflows(&self) -> PathBuf {
        self.config.join("workflows")
    }

    pub fn scratch(&self) -> PathBuf {
        self.state.join("scratch")
    }

    /// The folder with the homes of sandboxed servers.
    pub fn private_homes(&self) -> PathBuf {
        self.state.join("homes")
    }

    pub fn results(&self) -> PathBuf {
        self.state.join("results")
    }

    pub fn logs(&self) -> PathBuf {
        self.state.join("logs")
    }
}

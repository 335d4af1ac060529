//! Makes this process the only daemon of its state folder, and keeps the files by which clients find it.

use std::time::{Duration, Instant, SystemTime};

use crate::api::{Code, Error};
use crate::config::{self, Home, SessionFile, Settings, grants};
use crate::platform::files::{self, FileId};
use crate::platform::lock::Lock;
use crate::platform::socket;
use crate::platform::watch::RemovalWatcher;
use crate::util::json::JsonText;

/// The prefix names the version of the token's format.
const TOKEN_PREFIX: &str = "mod1_";
const MIN_TOKEN_LENGTH: usize = 16;

pub struct Claim {
    home: Home,
    socket: std::path::PathBuf,
    _lock: Lock,
    lock_file: Option<FileId>,
    socket_file: Option<FileId>,
}

impl Claim {
    /// Returns `None` if another daemon serves this folder. It waits for a daemon that holds the lock without
    /// listening, which is either starting or draining.
    pub fn take(home: &Home, settings: &Settings) -> Result<Option<Self>, Error> {
        let deadline = Instant::now() + settings.longest_shutdown(home);
        let socket = settings.socket_in(home);
        loop {
            home.create()?;
            if let Some(lock) = Lock::try_take(&home.lock()).map_err(|cause| home.write_error(&cause))? {
                let lock_file = FileId::of(&home.lock());
                return Ok(Some(Self {
                    home: home.clone(),
                    socket,
                    _lock: lock,
                    lock_file,
                    socket_file: None,
                }));
            }
            if socket::connect(&socket, Duration::from_secs(1)).is_ok() {
                return Ok(None);
            }
            if Instant::now() > deadline {
                return Err(Code::Timeout.error(
                    "An earlier daemon is running but does not listen. \
                         End it with: mcp-on-demand shutdown --force",
                ));
            }
            std::thread::sleep(Duration::from_millis(3));
        }
    }

    pub fn listen(&mut self) -> Result<socket::Listener, Error> {
        let listener = socket::bind(&self.socket, self.socket != self.home.socket()).map_err(|cause| {
            match self.socket.starts_with(self.home.path()) {
                true => self.home.write_error(&cause),
                false => Code::Unavailable.error(format!(
                    "Cannot listen at {}: {cause}. Make its folder writable, or change the setting socket.",
                    self.socket.display()
                )),
            }
        })?;
        self.socket_file = FileId::of(&self.socket);
        Ok(listener)
    }

    /// Writes `session.json`. The CLI does not need that file, so on a full disk the daemon runs without it.
    pub fn write_session_file(&self, port: u16) {
        let started = crate::util::clock::format_rfc3339(SystemTime::now());
        // The version lets a command see that this daemon is not an older one, without asking it.
        let session = JsonText::of(&SessionFile { port, pid: std::process::id(), started })
            .with("version", &crate::api::version());
        if let Err(cause) = files::write_atomically(&self.home.session(), session.as_str().as_bytes()) {
            tracing::warn!("cannot write session.json: {cause}");
            let _ = std::fs::remove_file(self.home.session());
        }
    }

    /// Returns the owner's token, which is made on first use and kept across restarts.
    pub fn token(&self) -> Option<String> {
        let stored = files::read_bounded(&self.home.token(), 4096)
            .ok()
            .and_then(|bytes| String::from_utf8(bytes).ok());
        if let Some(token) = stored.as_deref().map(str::trim).filter(|token| token.len() >= MIN_TOKEN_LENGTH)
        {
            return Some(token.to_owned());
        }
        let token = grants::new_secret(TOKEN_PREFIX).ok()?;
        if let Err(cause) = files::write_atomically(&self.home.token(), token.as_bytes()) {
            tracing::warn!("cannot write the token file: {cause}");
            return None;
        }
        Some(token)
    }

    /// Waits until the lock or the socket is deleted. The CLI can then no longer find this daemon
    /// and will start another, so this one has to exit.
    pub async fn until_lost(&self) {
        let watch = async {
            let removals = RemovalWatcher::watch(self.home.path());
            while self.has_socket() && FileId::of(&self.home.lock()) == self.lock_file {
                removals
                    .as_ref()
                    .map_err(ToString::to_string)?
                    .next()
                    .await
                    .map_err(|cause| cause.to_string())?;
            }
            Ok::<(), String>(())
        };
        if let Err(cause) = watch.await {
            tracing::warn!("cannot watch the state folder: {cause}");
            std::future::pending::<()>().await;
        }
    }

    fn has_socket(&self) -> bool {
        FileId::of(&self.socket) == self.socket_file
    }

    /// Moves the socket aside. From then on the CLI starts a new daemon, which waits for the lock. A client that
    /// cannot start one finds the socket under its new name, and so knows to wait for the restart.
    pub fn give_up_socket(&self) {
        if self.has_socket() && std::fs::rename(&self.socket, config::draining_socket(&self.socket)).is_err()
        {
            let _ = std::fs::remove_file(&self.socket);
        }
    }

    pub fn remove_draining_socket(&self) {
        let path = config::draining_socket(&self.socket);
        if FileId::of(&path) == self.socket_file {
            let _ = std::fs::remove_file(path);
        }
    }

    pub fn remove_session_file(&self) {
        if self.home.read_session().is_some_and(|session| session.pid == std::process::id()) {
            let _ = std::fs::remove_file(self.home.session());
        }
    }
}

//! The user's service manager: the file that it reads, the commands that it takes, and telling it how we are.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use sd_notify::NotifyState;
use serde::{Deserialize, Serialize};

use crate::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Manager {
    Systemd,
    Launchd,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Service {
    pub manager: Manager,
    pub name: String,
    pub file: PathBuf,
}

/// What a service runs.
pub struct Definition<'a> {
    pub program: &'a str,
    pub env: &'a [(&'a str, String)],
    /// How long a clean stop may take.
    pub stop_time: Duration,
}

impl Manager {
    pub const NATIVE: Self = if cfg!(target_os = "macos") { Self::Launchd } else { Self::Systemd };
}

impl Service {
    pub fn new(manager: Manager, name: String, user_home: &Path) -> Self {
        let file = match manager {
            Manager::Systemd => {
                super::files::config_folder(user_home).join(format!("systemd/user/{name}.service"))
            }
            Manager::Launchd => user_home.join(format!("Library/LaunchAgents/{name}.plist")),
        };
        Self { manager, name, file }
    }

    pub fn text(&self, definition: &Definition) -> String {
        match self.manager {
            Manager::Systemd => unit(definition),
            Manager::Launchd => plist(&self.name, definition),
        }
    }

    pub fn enable(&self) -> Result<(), String> {
        match self.manager {
            Manager::Systemd => {
                systemctl(&["daemon-reload"])?;
                systemctl(&["enable", &self.name])?;
                self.start()
            }
            Manager::Launchd => {
                let _ = self.disable();
                run("launchctl", &["bootstrap", &launchd_domain(), &self.file.to_string_lossy()])
            }
        }
    }

    pub fn start(&self) -> Result<(), String> {
        match self.manager {
            Manager::Systemd => systemctl(&["start", &self.name]),
            Manager::Launchd => {
                run("launchctl", &["kickstart", &format!("{}/{}", launchd_domain(), self.name)])
            }
        }
    }

    pub fn disable(&self) -> Result<(), String> {
        match self.manager {
            Manager::Systemd => systemctl(&["disable", "--now", &self.name]),
            Manager::Launchd => {
                run("launchctl", &["bootout", &format!("{}/{}", launchd_domain(), self.name)])
            }
        }
    }
}

fn launchd_domain() -> String {
    format!("gui/{}", super::peer::own_user())
}

fn systemctl(args: &[&str]) -> Result<(), String> {
    let mut command = Command::new("systemctl");
    // An agent's shell often lacks it, and systemctl finds the user's manager by nothing else.
    if std::env::var_os("XDG_RUNTIME_DIR").is_none() {
        command.env("XDG_RUNTIME_DIR", format!("/run/user/{}", super::peer::own_user()));
    }
    finish(command.arg("--user").args(args))
}

fn run(program: &str, args: &[&str]) -> Result<(), String> {
    finish(Command::new(program).args(args))
}

fn finish(command: &mut Command) -> Result<(), String> {
    let words: Vec<_> = [command.get_program()]
        .into_iter()
        .chain(command.get_args())
        .map(|word| word.to_string_lossy())
        .collect();
    let line = words.join(" ");
    match command.stdin(Stdio::null()).output() {
        Ok(output) if output.status.success() => Ok(()),
        Ok(output) => Err(format!(
            "`{line}` failed: {}",
            text::label(String::from_utf8_lossy(&output.stderr).trim().trim_end_matches('.'))
        )),
        Err(cause) => Err(format!("`{line}` could not be run: {cause}")),
    }
}

fn unit(Definition { program, env, stop_time }: &Definition) -> String {
    let quoted = |word: &str| {
        format!(
            "\"{}\"",
            word.replace('\\', "\\\\").replace('"', "\\\"").replace('%', "%%").replace('\n', "\\n")
        )
    };
    let env: String = env
        .iter()
        .map(|(name, value)| format!("Environment={}\n", quoted(&format!("{name}={value}"))))
        .collect();
    format!(
        "[Unit]\nDescription=mcp-on-demand\n\n[Service]\nType=notify\nExecStart={} manager\n{env}\
         Restart=on-failure\nRestartSec=2\nWatchdogSec=60\nTimeoutStopSec={}\n\
         # The daemon stops its servers itself, once their calls have finished.\nKillMode=mixed\n\
         # One server that runs out of memory must not take the others along.\nOOMPolicy=continue\n\n\
         [Install]\nWantedBy=default.target\n",
        quoted(program),
        stop_time.as_secs()
    )
}

fn plist(label: &str, Definition { program, env, stop_time }: &Definition) -> String {
    let escaped = |text: &str| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let env: String = env
        .iter()
        .map(|(name, value)| format!("    <key>{name}</key><string>{}</string>\n", escaped(value)))
        .collect();
    format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE plist PUBLIC "-//Apple//DTD PLIST 1.0//EN" "http://www.apple.com/DTDs/PropertyList-1.0.dtd">
<plist version="1.0">
<dict>
  <key>Label</key><string>{label}</string>
  <key>ProgramArguments</key><array><string>{}</string><string>manager</string></array>
  <key>EnvironmentVariables</key>
  <dict>
{env}  </dict>
  <key>RunAtLoad</key><true/>
  <key>KeepAlive</key><dict><key>SuccessfulExit</key><false/></dict>
  <key>ExitTimeOut</key><integer>{}</integer>
</dict>
</plist>
"#,
        escaped(program),
        stop_time.as_secs()
    )
}

/// Says that we are ready, and then that we are alive. It runs on the thread that serves calls, so
/// a hang there is noticed. Without a service manager it does nothing.
pub async fn report_health() {
    let _ = sd_notify::notify(&[NotifyState::Ready]);
    let Some(limit) = sd_notify::watchdog_enabled() else { return };
    loop {
        tokio::time::sleep(limit / 3).await;
        let _ = sd_notify::notify(&[NotifyState::Watchdog]);
    }
}

pub fn report_stopping() {
    let _ = sd_notify::notify(&[NotifyState::Stopping]);
}

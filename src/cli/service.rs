//! The commands `service install` and `service uninstall`.

use std::process::ExitCode;
use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::console::Console;
use super::output;
use crate::api::{Code, Error};
use crate::client::{self, shutdown};
use crate::config::{self, Home};
use crate::hosts::program::Program;
use crate::platform::files;
use crate::platform::service::{Definition, Manager, Service};

#[derive(clap::Subcommand)]
pub enum ServiceCommand {
    /// Start the daemon now and at each login, with your current PATH
    Install {
        /// Print the service's file, and install nothing
        #[arg(long)]
        print: bool,
        /// The service manager to install for [default: this system's]
        #[arg(long)]
        manager: Option<Manager>,
    },
    /// Stop the service and remove it
    Uninstall,
}

impl ServiceCommand {
    pub fn run(self, console: &Console) -> Result<ExitCode, Error> {
        match self {
            Self::Install { print, manager } => install(console, manager.unwrap_or(Manager::NATIVE), print),
            Self::Uninstall => uninstall(console),
        }
    }
}

fn install(console: &Console, manager: Manager, is_print_only: bool) -> Result<ExitCode, Error> {
    let home = &console.client.home;
    let failed = |cause: &dyn std::fmt::Display| {
        Code::Unavailable.error(format!(
            "Cannot install the service: {cause}. Commands still start the daemon by themselves."
        ))
    };
    let user_home = std::env::home_dir().ok_or_else(|| failed(&"there is no home folder"))?;
    let name = match home.path() {
        usual if usual == user_home.join(Home::DEFAULT_FOLDER_NAME) => "mcp-on-demand".to_owned(),
        other => format!(
            "mcp-on-demand-{}",
            hex::encode(&Sha256::digest(other.as_os_str().as_encoded_bytes())[..4])
        ),
    };
    let service = Arc::new(Service::new(manager, name, &user_home));
    let program = Program::locate(home)?;
    let mut env = vec![
        ("PATH", std::env::var("PATH").unwrap_or_default()),
        (Home::VARIABLE, home.path().to_string_lossy().into_owned()),
    ];
    if home.config() != home.path() {
        env.push((Home::CONFIG_VARIABLE, home.config().to_string_lossy().into_owned()));
    }
    let stop_time = console.client.settings.longest_shutdown(home);
    let text = service.text(&Definition { program: &program.path, env: &env, stop_time });
    if is_print_only {
        if program.copy_of.is_some() {
            output::notice(&format!(
                "{} is a copy of this program, which `service install` makes.",
                program.path
            ));
        }
        return output::text(&text).map(|_| ExitCode::SUCCESS);
    }

    if manager == Manager::Schtasks && (service.name != "mcp-on-demand" || home.config() != home.path()) {
        return Err(failed(&"a logon task can serve only the usual state folder"));
    }
    program.provide(home)?;
    let is_update = config::service::installed(home).is_some();
    files::write_for_user(&service.file, &service.encode(&text)).map_err(|cause| failed(&cause))?;
    shutdown::graceful(&console.client)?;
    if let Err(cause) = manage(console, &service, Service::enable) {
        if !is_update {
            let _ = manage(console, &service, Service::disable);
            let _ = std::fs::remove_file(&service.file);
        }
        return Err(failed(&cause));
    }
    config::service::record(home, &service)?;
    let mut lines = vec![format!("Installed and started {}", service.file.display())];
    lines.extend(program.describe_copy());
    console.say(&lines.join("\n"))
}

fn uninstall(console: &Console) -> Result<ExitCode, Error> {
    let home = &console.client.home;
    let Some(service) = config::service::installed(home).map(Arc::new) else {
        return console.say("No service is installed");
    };
    if let Err(cause) = manage(console, &service, Service::disable) {
        output::notice(&format!("{cause}. Its file is removed all the same."));
    }
    // The Task Scheduler does not stop a task when it deletes it.
    if service.manager == Manager::Schtasks {
        shutdown::graceful(&console.client)?;
    }
    std::fs::remove_file(&service.file).and_then(|()| std::fs::remove_file(home.service())).map_err(
        |cause| {
            Code::FileError
                .error(format!("Cannot remove {}: {cause}. Delete it by hand.", service.file.display()))
        },
    )?;
    console.say(&format!("Removed {}", service.file.display()))
}

/// Runs a command of the service manager, which may wait for the daemon to start or to exit.
fn manage(
    console: &Console,
    service: &Arc<Service>,
    command: fn(&Service) -> Result<(), String>,
) -> Result<(), String> {
    let timeout = console.client.settings.longest_shutdown(&console.client.home);
    let service = service.clone();
    client::run_with_timeout("the service manager", timeout, move || command(&service))
}

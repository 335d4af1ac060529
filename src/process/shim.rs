//! The small process between the daemon and a server. Every descendant that loses its parent
//! becomes its child, so it can end the whole tree, even after the daemon was killed.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::Command;
use std::time::Duration;

use super::protocol::{Order, Program, Report};
use crate::platform::channel::{self, ShimEnd};
use crate::platform::processes::{self, Process, Table};
use crate::platform::{accounts, own_process};
use crate::text;

/// With the daemon gone, its successor may start this server again at any moment.
const ORPHANED_STOP_TIMEOUT: Duration = Duration::from_millis(200);

pub fn run() -> io::Result<()> {
    own_process::close_inherited_files();
    own_process::set_name(c"mcp-shim");
    own_process::leave_session();
    own_process::adopt_orphans()?;
    let (link, stdio) = channel::accept()?;
    let mut orders = BufReader::with_capacity(1024, link.try_clone()?);
    let mut line = String::new();
    orders.read_line(&mut line)?;
    let order: Order = serde_json::from_str(&line)?;

    own_process::set_open_files_limit(order.open_files_limit);
    let program = &order.program;
    let mut server = Command::new(&program.command);
    server.args(&program.args).env_clear().envs(&program.env);
    if program.is_confined {
        accounts::confine(&mut server, program.user.as_ref(), &program.cwd)?;
    } else {
        server.current_dir(&program.cwd);
    }
    match stdio.spawn(server) {
        Ok(pid) => {
            report(&link, &Report::Started { pid });
            let stop_timeout = order.stop_timeout;
            in_background(move || obey(orders, stop_timeout));
            while let Some((child, exit)) = processes::reap_child() {
                if child == pid {
                    report(&link, &Report::Exited(exit));
                    in_background(move || end_tree(stop_timeout));
                }
            }
        }
        Err(cause) => report(&link, &Report::NotStarted { cause: explain(program, &cause) }),
    }
    report(&link, &Report::Cleared);
    Ok(())
}

fn in_background(work: impl FnOnce() + Send + 'static) {
    if std::thread::Builder::new().spawn(work).is_err() {
        // With no thread to spare for a graceful end, leaving nothing behind comes first.
        tree().into_iter().for_each(Process::kill);
    }
}

/// In both cases the server's stdin has closed, which is its cue to exit. It gets time to do so.
fn obey(mut orders: impl Read, stop_timeout: Duration) {
    if orders.read_exact(&mut [0]).is_ok() {
        in_background(move || {
            std::thread::sleep(stop_timeout);
            end_tree(stop_timeout);
        });
        let _ = io::copy(&mut orders, &mut io::sink());
    }
    let stop_timeout = stop_timeout.min(ORPHANED_STOP_TIMEOUT);
    std::thread::sleep(stop_timeout);
    end_tree(stop_timeout);
}

/// Runs until the main thread has reaped the last child and ends the process.
fn end_tree(stop_timeout: Duration) {
    tree().into_iter().for_each(Process::terminate);
    std::thread::sleep(stop_timeout);
    let mut pause = Duration::from_millis(5);
    loop {
        tree().into_iter().for_each(Process::kill);
        std::thread::sleep(pause);
        // One stuck in the kernel, or running as another user, may take any time to go.
        pause = (pause * 2).min(Duration::from_secs(5));
    }
}

fn tree() -> Vec<Process> {
    Table::read().descendants(std::process::id())
}

fn report(mut link: &ShimEnd, report: &Report) {
    let line = crate::json::JsonText::of(report).into_string() + "\n";
    // The tree must be ended whether or not the daemon still listens.
    let _ = link.write_all(line.as_bytes());
}

fn explain(program: &Program, cause: &io::Error) -> String {
    let command = text::label(&program.command);
    if let Some(user) = program.user.as_ref().filter(|_| cause.kind() == io::ErrorKind::PermissionDenied) {
        let needs =
            "that takes CAP_SETUID and CAP_SETGID, and a command and a directory that this user can reach";
        return format!("{command} as {}: {cause}; {needs}", text::label(&user.name));
    }
    if program.cwd.try_exists().is_ok() && !program.cwd.is_dir() {
        return format!("its directory {} does not exist", program.cwd.display());
    }
    if cause.kind() != io::ErrorKind::NotFound {
        return format!("{command}: {cause}");
    }
    // What follows a space is probably arguments, which may hold a secret.
    if let Some((first, _)) = command.split_once(' ').filter(|_| !command.starts_with('/')) {
        return format!("the command that begins \"{first} \" was not found; arguments belong in args");
    }
    if !program.command.contains('/') {
        let path = program.env.get("PATH").map_or("unset", String::as_str);
        return format!("{command} was not found on PATH ({path}); install it, or give its absolute path");
    }
    match program.cwd.join(&program.command) {
        file if file.exists() => format!("the interpreter that {command} names was not found"),
        file => format!("{} was not found", file.display()),
    }
}

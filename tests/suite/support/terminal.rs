//! A command with a terminal for its stdin and stderr.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command, Output, Stdio};
use std::sync::{Arc, Mutex};

use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};

use super::wait_until;

pub struct Terminal {
    child: Child,
    keyboard: File,
    unread: Arc<Mutex<String>>,
}

impl Terminal {
    pub fn start(mut command: Command) -> Self {
        let ours = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        grantpt(&ours).and_then(|()| unlockpt(&ours)).unwrap();
        let path = ptsname(&ours, []).unwrap().into_string().unwrap();
        let theirs = || File::options().read(true).write(true).open(&path).unwrap();
        let child = command.stdin(theirs()).stderr(theirs()).stdout(Stdio::piped()).spawn().unwrap();
        let (keyboard, unread) = (File::from(ours), Arc::<Mutex<String>>::default());
        let (mut screen, shown) = (keyboard.try_clone().unwrap(), unread.clone());
        std::thread::spawn(move || {
            let mut chunk = [0; 4096];
            while let Ok(size @ 1..) = screen.read(&mut chunk) {
                shown.lock().unwrap().push_str(&String::from_utf8_lossy(&chunk[..size]));
            }
        });
        Self { child, keyboard, unread }
    }

    #[track_caller]
    pub fn expect(&mut self, text: &str) -> &mut Self {
        wait_until(&format!("the terminal to show {text:?}"), || {
            let mut unread = self.unread.lock().unwrap();
            unread.find(text).map(|at| drop(unread.drain(..at + text.len()))).is_some()
        });
        self
    }

    pub fn enter(&mut self, line: &str) -> &mut Self {
        writeln!(self.keyboard, "{line}").unwrap();
        self
    }

    pub fn finish(mut self) -> Output {
        wait_until("the command to end", || self.child.try_wait().unwrap().is_some());
        self.child.wait_with_output().unwrap()
    }
}

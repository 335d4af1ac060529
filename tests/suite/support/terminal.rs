//! Runs a command on a pseudo-terminal, to test interactive prompts.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command, Output, Stdio};
use std::sync::{Arc, Mutex};

use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};

use super::wait_until;

/// A command whose stdin and stderr are a terminal. The command's stdout is a pipe.
pub struct Terminal {
    child: Child,
    keyboard: File,
    /// The text that the terminal has shown and [`Self::expect`] has not yet consumed.
    unread: Arc<Mutex<String>>,
}

impl Terminal {
    pub fn start(mut command: Command) -> Self {
        let controller = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        grantpt(&controller).and_then(|()| unlockpt(&controller)).unwrap();
        let path = ptsname(&controller, []).unwrap().into_string().unwrap();
        let open_device = || File::options().read(true).write(true).open(&path).unwrap();
        let child =
            command.stdin(open_device()).stderr(open_device()).stdout(Stdio::piped()).spawn().unwrap();
        let keyboard = File::from(controller);
        let unread = Arc::<Mutex<String>>::default();
        let mut screen = keyboard.try_clone().unwrap();
        let shown = unread.clone();
        std::thread::spawn(move || {
            let mut chunk = [0; 4096];
            while let Ok(size @ 1..) = screen.read(&mut chunk) {
                shown.lock().unwrap().push_str(&String::from_utf8_lossy(&chunk[..size]));
            }
        });
        Self { child, keyboard, unread }
    }

    /// Waits until the terminal shows `text`, and consumes the output up to the end of that text.
    #[track_caller]
    pub fn expect(&mut self, text: &str) -> &mut Self {
        wait_until(&format!("the terminal to show {text:?}"), || {
            let mut unread = self.unread.lock().unwrap();
            let Some(start) = unread.find(text) else { return false };
            unread.drain(..start + text.len());
            true
        });
        self
    }

    /// Waits until the command has turned off the terminal's echo.
    #[track_caller]
    pub fn wait_until_typing_is_hidden(&mut self) -> &mut Self {
        wait_until("the terminal to hide what is typed", || {
            let modes =
                Command::new("stty").arg("-a").stdin(self.keyboard.try_clone().unwrap()).output().unwrap();
            String::from_utf8_lossy(&modes.stdout).split_whitespace().any(|mode| mode == "-echo")
        });
        self
    }

    /// Types a line and presses Enter.
    pub fn enter(&mut self, line: &str) -> &mut Self {
        writeln!(self.keyboard, "{line}").unwrap();
        self
    }

    /// Waits for the command to exit, and returns its status and stdout.
    pub fn finish(mut self) -> Output {
        wait_until("the command to end", || self.child.try_wait().unwrap().is_some());
        self.child.wait_with_output().unwrap()
    }
}

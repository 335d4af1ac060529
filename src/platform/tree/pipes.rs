//! The daemon's ends of a server's stdio.

#[cfg(unix)]
pub use tokio::net::unix::pipe::{Receiver as ErrorOutput, Receiver as Output, Sender as Input};
#[cfg(windows)]
pub use tokio::process::{ChildStderr as ErrorOutput, ChildStdin as Input, ChildStdout as Output};

pub struct Pipes {
    pub stdin: Input,
    pub stdout: Output,
    pub stderr: ErrorOutput,
}

/// Sets how many bytes a server can write before it has to wait for the daemon. Returns false if the pipe holds more
/// than that now, if the user's pipes take too much memory, or if the system is not Linux.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables, reason = "only Linux can resize a pipe"))]
pub fn set_capacity(output: &Output, bytes: usize) -> bool {
    #[cfg(target_os = "linux")]
    return rustix::pipe::fcntl_setpipe_size(output, bytes).is_ok();
    #[cfg(not(target_os = "linux"))]
    false
}

/// Tells whether a server has read what was written to its stdin. The server sees no end of its stdin while this lives.
pub struct InputProbe {
    #[cfg(target_os = "linux")]
    pipe: Option<std::os::fd::OwnedFd>,
}

#[cfg(target_os = "linux")]
impl InputProbe {
    pub fn new(input: &Input) -> Self {
        Self { pipe: std::os::fd::AsFd::as_fd(input).try_clone_to_owned().ok() }
    }

    pub fn has_unread_input(&self) -> bool {
        self.pipe.as_ref().is_some_and(|pipe| rustix::io::ioctl_fionread(pipe).is_ok_and(|bytes| bytes > 0))
    }
}

/// Other systems do not tell the writer of a pipe how much is unread.
#[cfg(not(target_os = "linux"))]
impl InputProbe {
    pub fn new(_input: &Input) -> Self {
        Self {}
    }

    pub fn has_unread_input(&self) -> bool {
        false
    }
}

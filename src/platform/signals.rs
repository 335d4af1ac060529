//! Listens for the signals that ask the daemon to shut down or to reload.

use std::io;

use futures_util::stream::{self, LocalBoxStream, StreamExt};

/// Each stream yields once for each request.
pub struct Signals {
    pub shutdown: LocalBoxStream<'static, ()>,
    pub reload: LocalBoxStream<'static, ()>,
}

impl Signals {
    #[cfg(unix)]
    pub fn listen() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};

        // With a handler installed, exceeding the file size limit fails the write instead of killing the
        // process.
        let _ = signal(SignalKind::from_raw(libc::SIGXFSZ))?;
        // If our parent ignored SIGCHLD, shims would inherit that and never learn that a child has exited.
        let _ = signal(SignalKind::child())?;
        // This comes before any handler of SIGHUP is installed, which would hide `nohup`.
        let ends_with_terminal = !is_hangup_ignored() && terminal::is_attached();
        let listen = |kind| {
            signal(kind)
                .map(|mut signal| stream::poll_fn(move |context| signal.poll_recv(context)).boxed_local())
        };
        let mut shutdown = vec![listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?];
        if ends_with_terminal {
            shutdown.push(stream::once(terminal::until_closed(listen(SignalKind::hangup())?)).boxed_local());
        }
        Ok(Self {
            shutdown: stream::select_all(shutdown).boxed_local(),
            reload: listen(SignalKind::hangup())?,
        })
    }

    #[cfg(windows)]
    pub fn listen() -> io::Result<Self> {
        use tokio::signal::windows::{ctrl_break, ctrl_c, ctrl_close};

        let (mut interrupt, mut control_break, mut close) = (ctrl_c()?, ctrl_break()?, ctrl_close()?);
        let shutdown = stream::select_all([
            stream::poll_fn(move |context| interrupt.poll_recv(context)).boxed_local(),
            stream::poll_fn(move |context| control_break.poll_recv(context)).boxed_local(),
            stream::poll_fn(move |context| close.poll_recv(context)).boxed_local(),
        ]);
        Ok(Self { shutdown: shutdown.boxed_local(), reload: stream::pending().boxed_local() })
    }
}

/// SIGHUP also says that a terminal has closed, and a daemon that runs in that terminal then has to shut down.
#[cfg(unix)]
mod terminal {
    use std::time::Duration;

    use futures_util::{Stream, StreamExt};
    use rustix::fs::{Mode, OFlags};

    /// A shell may pass SIGHUP on just before its terminal goes, so the terminal is checked again after each pause.
    const PAUSES: [Duration; 3] = [Duration::ZERO, Duration::from_millis(100), Duration::from_secs(1)];

    /// Whether this process has a controlling terminal.
    pub fn is_attached() -> bool {
        match rustix::fs::open("/dev/tty", OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())
        {
            Ok(_) => true,
            // Running out of descriptors says nothing about the terminal, and must not end the daemon.
            Err(cause) => cause == rustix::io::Errno::MFILE || cause == rustix::io::Errno::NFILE,
        }
    }

    /// Returns once the terminal has gone after one of the `hangups`.
    pub async fn until_closed(mut hangups: impl Stream<Item = ()> + Unpin) {
        while hangups.next().await.is_some() {
            for pause in PAUSES {
                tokio::time::sleep(pause).await;
                if !is_attached() {
                    return;
                }
            }
        }
    }
}

/// Returns whether SIGHUP is ignored, as it is under `nohup`, which asks a process to outlast its terminal.
#[cfg(unix)]
#[expect(unsafe_code, reason = "nothing safe reads how a signal is handled")]
fn is_hangup_ignored() -> bool {
    // SAFETY: All zeros is a valid `sigaction`. The new action is null, so the call only reads the current
    // one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

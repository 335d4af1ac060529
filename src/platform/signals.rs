//! The signals that ask the daemon to end.

use std::io;

use futures_util::stream::{self, LocalBoxStream, SelectAll, StreamExt};

pub struct EndSignals(SelectAll<LocalBoxStream<'static, ()>>);

impl EndSignals {
    #[cfg(unix)]
    pub fn listen() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};

        // With a handler, passing a file size limit fails the write instead of ending the process.
        let _ = signal(SignalKind::from_raw(libc::SIGXFSZ))?;
        // If our parent ignored this one, shims would inherit that and never learn of an exit.
        let _ = signal(SignalKind::child())?;
        let hangup = (!is_hangup_ignored()).then(SignalKind::hangup);
        let listen = |kind| {
            signal(kind).map(|mut it| stream::poll_fn(move |context| it.poll_recv(context)).boxed_local())
        };
        [SignalKind::terminate(), SignalKind::interrupt()]
            .into_iter()
            .chain(hangup)
            .map(listen)
            .collect::<io::Result<_>>()
            .map(Self)
    }

    #[cfg(windows)]
    pub fn listen() -> io::Result<Self> {
        use tokio::signal::windows::{ctrl_break, ctrl_c, ctrl_close};

        let (mut interrupt, mut pause, mut close) = (ctrl_c()?, ctrl_break()?, ctrl_close()?);
        Ok(Self(stream::select_all([
            stream::poll_fn(move |context| interrupt.poll_recv(context)).boxed_local(),
            stream::poll_fn(move |context| pause.poll_recv(context)).boxed_local(),
            stream::poll_fn(move |context| close.poll_recv(context)).boxed_local(),
        ])))
    }

    pub async fn next(&mut self) {
        self.0.next().await;
    }
}

/// `nohup` ignores the signal for us, and a handler would undo that.
#[cfg(unix)]
#[expect(unsafe_code, reason = "nothing safe reads how a signal is handled")]
fn is_hangup_ignored() -> bool {
    // SAFETY: zeros are a valid `sigaction`, and without a new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

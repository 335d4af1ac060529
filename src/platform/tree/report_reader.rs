//! Reads a shim's reports in a task of its own, so that the shim never waits long to write one.

use std::time::{Duration, Instant};

use tokio::io::AsyncReadExt;
use tokio::net::unix::OwnedReadHalf;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio_util::task::AbortOnDropHandle;

use super::protocol::Report;
use super::sandbox_reports::{ReaderRequest, SandboxReports};
use crate::platform::sandbox::Denial;

/// How long the socket is left alone after a denial. A program that floods denials fills the socket's buffer
/// meanwhile and has to wait, so the serving thread handles at most one buffer in each pause.
const PAUSE_AFTER_DENIAL: Duration = Duration::from_millis(25);

/// The daemon's reading end of a shim's socket.
pub struct ReportReader {
    pub sandbox: SandboxReports,
    process_reports: UnboundedReceiver<Report>,
    _task: AbortOnDropHandle<()>,
}

impl ReportReader {
    pub fn start(socket: OwnedReadHalf) -> Self {
        let (request_sender, requests) = unbounded_channel();
        let (report_sender, process_reports) = unbounded_channel();
        let sandbox = SandboxReports::with_reader(request_sender);
        let task = ReaderTask {
            socket,
            unparsed: Vec::new(),
            paused_until: None,
            sandbox: sandbox.clone(),
            subscriber: None,
            process_reports: report_sender,
        };
        let task = tokio::spawn(async move {
            task.run(requests).await;
        });
        Self { sandbox, process_reports, _task: AbortOnDropHandle::new(task) }
    }

    /// Returns the next report that is not a denial, or `None` once the shim is gone.
    pub async fn next(&mut self) -> Option<Report> {
        self.process_reports.recv().await
    }
}

struct ReaderTask {
    socket: OwnedReadHalf,
    unparsed: Vec<u8>,
    paused_until: Option<Instant>,
    sandbox: SandboxReports,
    subscriber: Option<UnboundedSender<Denial>>,
    process_reports: UnboundedSender<Report>,
}

impl ReaderTask {
    /// Runs until the socket ends, or carries something that is not a report.
    async fn run(mut self, mut requests: UnboundedReceiver<ReaderRequest>) -> Option<()> {
        loop {
            let request = tokio::select! {
                biased;
                Some(request) = requests.recv() => Some(request),
                is_open = self.wait_for_bytes() => is_open.then_some(None)?,
            };
            if let Some(ReaderRequest::Subscribe(subscriber)) = &request {
                self.subscriber = Some(subscriber.clone());
            }
            self.read_waiting_bytes()?;
            self.handle_complete_lines()?;
            if let Some(ReaderRequest::CatchUp(done)) = request {
                drop(done);
            }
        }
    }

    /// Returns false at the end of the socket.
    async fn wait_for_bytes(&mut self) -> bool {
        if let Some(end) = self.paused_until {
            tokio::time::sleep_until(end.into()).await;
            self.paused_until = None;
        }
        matches!(self.socket.read_buf(&mut self.unparsed).await, Ok(1..))
    }

    /// Reads what the socket holds now. This asks the kernel, because tokio may not yet know that the socket is
    /// readable.
    fn read_waiting_bytes(&mut self) -> Option<()> {
        let socket = self.socket.as_ref();
        let mut bytes = vec![0; usize::try_from(rustix::io::ioctl_fionread(socket).ok()?).ok()?];
        if !bytes.is_empty() {
            let count = rustix::io::read(socket, &mut bytes[..]).ok()?;
            self.unparsed.extend_from_slice(&bytes[..count]);
        }
        Some(())
    }

    fn handle_complete_lines(&mut self) -> Option<()> {
        let Some(last_newline) = memchr::memrchr(b'\n', &self.unparsed) else { return Some(()) };
        let incomplete = self.unparsed.split_off(last_newline + 1);
        let lines = std::mem::replace(&mut self.unparsed, incomplete);
        let now = Instant::now();
        for report in serde_json::Deserializer::from_slice(&lines).into_iter() {
            self.handle(report.ok()?, now);
        }
        Some(())
    }

    fn handle(&mut self, report: Report, now: Instant) {
        if let Report::Started { sandbox, .. } = &report {
            self.sandbox.set_mechanism(*sandbox);
        }
        if let Report::Denied(denial) = report {
            if let Some(subscriber) = &self.subscriber {
                let _ = subscriber.send(denial.clone());
            }
            self.sandbox.add(denial, now);
            self.paused_until = Some(now + PAUSE_AFTER_DENIAL);
        } else {
            let _ = self.process_reports.send(report);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::net::UnixStream;

    use super::*;
    use crate::platform::sandbox::DenialReason;

    fn reader_and_shim() -> (ReportReader, UnixStream) {
        let (ours, shim) = UnixStream::pair().unwrap();
        ours.set_nonblocking(true).unwrap();
        let (socket, _) = tokio::net::UnixStream::from_std(ours).unwrap().into_split();
        (ReportReader::start(socket), shim)
    }

    fn send(mut shim: &UnixStream, report: &Report) {
        shim.write_all((serde_json::to_string(report).unwrap() + "\n").as_bytes()).unwrap();
    }

    fn denied(port: u16) -> Report {
        let target = "a.test".to_owned();
        Report::Denied(Denial { target, port: Some(port), reason: DenialReason::HostNotGranted })
    }

    #[tokio::test]
    async fn a_denial_is_known_as_soon_as_it_is_written_even_during_a_pause() {
        let (reader, shim) = reader_and_shim();
        for port in [1, 2, 1] {
            send(&shim, &denied(port));
            assert_eq!(reader.sandbox.denials().await[0].denial.port, Some(port));
        }
        assert_eq!(reader.sandbox.denials().await.len(), 2);
    }

    #[tokio::test]
    async fn a_flood_is_read_to_its_end_and_only_the_latest_denials_are_kept() {
        let (mut reader, shim) = reader_and_shim();
        let mut every_denial = reader.sandbox.subscribe();
        std::thread::spawn(move || {
            (1..=2000).for_each(|port| send(&shim, &denied(port)));
            send(&shim, &Report::AllExited);
        });
        assert!(matches!(reader.next().await, Some(Report::AllExited)));
        let kept = reader.sandbox.denials().await;
        assert_eq!((kept.len(), kept[0].denial.port), (128, Some(2000)));
        assert_eq!(std::iter::from_fn(|| every_denial.try_recv().ok()).count(), 2000);
    }
}

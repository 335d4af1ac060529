//! The proxy's end of a [channel](crate::api::channel). The thread that reads the host writes to it, and one other
//! thread reads it, so a request costs neither a connection nor a thread.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::thread;
use std::time::{Duration, Instant};

use super::request::OpenRequest;
use super::transport::Transport;
use crate::api::channel::{Kind, RequestNumber, ToDaemon, ToProxy};
use crate::client::{Failure, Stream};
use crate::platform::socket;
use crate::util::sync::Mutex;

/// The buffer for a line is given back after a line that was larger than this.
const KEPT_LINE_BYTES: usize = 16 * 1024;
/// How long a daemon that offers no channel is not asked again.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Channel {
    writer: Mutex<Writer>,
    /// The requests that have not ended, the oldest first, with the time at which each was sent.
    waiting: Mutex<BTreeMap<RequestNumber, (Arc<OpenRequest>, Instant)>>,
}

#[derive(Default)]
struct Writer {
    /// `None` while the channel is closed.
    stream: Option<Stream>,
    /// Whether a thread is opening or reading the channel.
    has_reader: bool,
    next_number: RequestNumber,
    /// The request that the last frame carried, if it carried one and was written whole.
    last_written: Option<RequestNumber>,
}

/// How a request on the channel ended.
pub enum Ending<'a> {
    Response(&'a str),
    /// The daemon did nothing with the request, so it may be sent again.
    NotTaken,
    Failed(&'a Failure),
}

/// Gets what the daemon sends for each request.
pub trait Receiver {
    /// `text` is a notification, or a request to the host.
    fn on_message(&self, request: &OpenRequest, text: &str);
    fn on_ending(&self, request: Arc<OpenRequest>, ending: Ending);
}

/// Why the daemon's frames stopped.
enum Stop {
    /// The daemon said that it has taken none of the waiting requests.
    Closing,
    /// The daemon ended before it had read the last frame. Only Linux tells that, and not which earlier frames were
    /// unread too, so those count as maybe run.
    LastFrameUnread,
    Failed(Failure),
}

impl Channel {
    pub fn has_reader(&self) -> bool {
        self.writer.lock().has_reader
    }

    /// Sends a request. Returns false if the channel is closed, full or broken, and so nothing was delivered.
    pub fn send(&self, request: &Arc<OpenRequest>, session: Option<&str>) -> bool {
        let mut writer = self.writer.lock();
        // Waiting for a hung daemon would hold up the host's later messages too.
        if !writer.stream.as_ref().is_some_and(Stream::has_room) {
            return false;
        }
        let number = writer.next_number;
        writer.next_number += 1;
        self.waiting.lock().insert(number, (request.clone(), Instant::now()));
        let is_written = writer.write(&ToDaemon::Request { number, session, message: &request.line });
        if is_written {
            writer.last_written = Some(number);
        } else {
            self.waiting.lock().remove(&number);
        }
        is_written
    }

    /// Cancels a request. Returns false if it is not waiting on this channel.
    pub fn cancel(&self, request: &Arc<OpenRequest>) -> bool {
        let is_request = |_: &RequestNumber, (other, _): &mut (_, Instant)| Arc::ptr_eq(other, request);
        let Some((number, _)) = self.waiting.lock().extract_if(.., is_request).next() else { return false };
        self.writer.lock().write(&ToDaemon::Cancel(number));
        true
    }

    /// Opens the channel and reads it until it closes. Returns at once if another thread does that already.
    /// `opening` is dropped once the attempt to open is over.
    pub fn run(&self, transport: &Transport, receiver: &impl Receiver, opening: Sender<()>) {
        if std::mem::replace(&mut self.writer.lock().has_reader, true) {
            return;
        }
        match transport.open_channel() {
            Ok(Some((input, output))) => {
                self.writer.lock().stream = Some(output);
                drop(opening);
                let mut input = BufReader::new(input);
                let stop = self.read(&mut input, transport, receiver);
                // This comes first, because a write to a hung daemon holds the lock.
                input.get_ref().close();
                self.end_requests(&stop, receiver);
            }
            Ok(None) => {
                drop(opening);
                thread::sleep(PAUSE_AFTER_REFUSAL);
            }
            Err(_) => {}
        }
        self.writer.lock().has_reader = false;
    }

    fn read(&self, input: &mut BufReader<Stream>, transport: &Transport, receiver: &impl Receiver) -> Stop {
        let mut line = Vec::new();
        loop {
            if let Err(stop) = self.read_line(input, &mut line, transport.client.inactivity_timeout) {
                return stop;
            }
            let Some(frame) = str::from_utf8(&line).ok().and_then(ToProxy::decode) else {
                return Stop::Failed(transport.client.unexpected_line(&String::from_utf8_lossy(&line)));
            };
            let ending = match frame.kind {
                Kind::Closing => return Stop::Closing,
                Kind::Heartbeat => None,
                Kind::Message => {
                    let request = self.waiting.lock().get(&frame.number).map(|(request, _)| request.clone());
                    request.inspect(|request| receiver.on_message(request, frame.text));
                    None
                }
                Kind::Response => Some(Ending::Response(frame.text)),
                Kind::Declined => Some(Ending::NotTaken),
                Kind::Ended => Some(Ending::Failed(&Failure::ConnectionLost)),
            };
            let ended = ending.and_then(|ending| Some((self.waiting.lock().remove(&frame.number)?, ending)));
            if let Some(((request, _), ending)) = ended {
                receiver.on_ending(request, ending);
            }
            line.clear();
            line.shrink_to(KEPT_LINE_BYTES);
        }
    }

    /// Reads a whole line, without its line break. The daemon may be silent for `timeout` while a request waits, and
    /// otherwise for ever. After that, all requests fail together.
    fn read_line(
        &self,
        input: &mut BufReader<Stream>,
        line: &mut Vec<u8>,
        timeout: Duration,
    ) -> Result<(), Stop> {
        let mut wait = timeout;
        // A thread that waits in `read` is also woken each time that the daemon reads a request.
        while input.buffer().is_empty() && !input.get_ref().becomes_readable_within(wait) {
            let oldest = self.waiting.lock().first_key_value().map(|(_, (_, sent))| sent.elapsed());
            wait = timeout.saturating_sub(oldest.unwrap_or_default());
            if wait.is_zero() {
                return Err(Stop::Failed(Failure::Inactive));
            }
        }
        match input.read_until(b'\n', line) {
            Ok(_) if line.pop() == Some(b'\n') => Ok(()),
            Ok(_) => Err(Stop::Failed(Failure::ConnectionLost)),
            Err(cause) if socket::proves_request_unread(&cause) => Err(Stop::LastFrameUnread),
            Err(cause) => Err(Stop::Failed(Failure::while_reading(cause))),
        }
    }

    fn end_requests(&self, stop: &Stop, receiver: &impl Receiver) {
        let (last_written, waiting) = {
            let mut writer = self.writer.lock();
            writer.stream = None;
            (writer.last_written.take(), std::mem::take(&mut *self.waiting.lock()))
        };
        for (number, (request, _)) in waiting {
            let ending = match stop {
                Stop::Closing => Ending::NotTaken,
                Stop::LastFrameUnread if last_written == Some(number) => Ending::NotTaken,
                Stop::LastFrameUnread => Ending::Failed(&Failure::ConnectionLost),
                Stop::Failed(failure) => Ending::Failed(failure),
            };
            receiver.on_ending(request, ending);
        }
    }
}

impl Writer {
    /// Returns whether the whole frame was written. The daemon acts only on whole frames, so after a failure nothing
    /// more is written that could complete this one.
    fn write(&mut self, frame: &ToDaemon) -> bool {
        self.last_written = None;
        let Some(stream) = &mut self.stream else { return false };
        let Err(cause) = stream.write_all(frame.to_string().as_bytes()) else { return true };
        // After any other failure the daemon has closed its end, and its last frames are still to be read.
        if matches!(Failure::while_writing(cause), Failure::Inactive) {
            stream.close();
        }
        self.stream = None;
        false
    }
}

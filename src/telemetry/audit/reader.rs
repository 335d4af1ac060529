//! Reads the audit log from its oldest file to its newest, a part at a time. All of this blocks.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Take};
use std::path::Path;

use sha2::{Digest, Sha256};

use super::filter::Filter;
use crate::api::audit::{AuditLine, Cursor};
use crate::platform::files;
use crate::telemetry::logs::LogFile;
use crate::util::json::JsonText;

/// One call of [`Reader::read_part`] ends with the line that passes this many bytes.
const PART_BYTES: u64 = 1 << 20;
/// The daemon writes no line nearly this long, so a longer one counts as damaged and is not held in memory.
const MAX_LINE_BYTES: u64 = 1 << 20;
/// How much of a file's first line identifies the file. That covers the line's time, names and duration.
const IDENTIFYING_BYTES: u64 = 256;
const BUFFER_BYTES: usize = 64 << 10;

/// The log as it was when it was opened. Its files stay open, so a later rotation changes nothing here.
pub struct Reader {
    /// The files that have unread lines, oldest first.
    files: VecDeque<OpenFile>,
    cursor: Cursor,
}

struct OpenFile {
    name: String,
    id: u32,
    size: u64,
    offset: u64,
    content: BufReader<Take<File>>,
}

/// A line that a filter accepted, and the place after it.
pub struct Match {
    pub line: JsonText,
    pub cursor: Cursor,
}

/// The lines that could not be read.
#[derive(Default)]
pub struct Damage {
    pub count: usize,
    /// The name of the file that has the first of them.
    pub first_file: Option<String>,
}

#[derive(Default)]
pub struct Part {
    pub matches: Vec<Match>,
    pub damage: Damage,
}

impl Reader {
    /// Only the log's writer may call this, between two writes, so that no file is half written or half rotated.
    pub(super) fn open(log: &LogFile) -> io::Result<Self> {
        let mut files = VecDeque::new();
        for path in log.paths_oldest_first() {
            match OpenFile::open(&path) {
                Ok(file) if file.size == 0 => {}
                Ok(file) => files.push_back(file),
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
                Err(cause) => {
                    return Err(io::Error::new(cause.kind(), format!("{}: {cause}", file_name(&path))));
                }
            }
        }
        Ok(Self { files, cursor: Cursor::START })
    }

    /// The place after the last line that was read.
    pub fn cursor(&self) -> Cursor {
        self.cursor
    }

    pub fn is_at_end(&self) -> bool {
        self.files.is_empty()
    }

    /// Skips the lines before `cursor`. Returns false, and skips nothing, if the log no longer has that place.
    pub fn skip_to(&mut self, cursor: Cursor) -> io::Result<bool> {
        let has_place = |file: &OpenFile| file.id == cursor.file && file.size >= cursor.offset;
        let Some(index) = self.files.iter().position(has_place) else {
            return Ok(cursor == Cursor::START);
        };
        self.files.drain(..index);
        self.files[0].skip_to(cursor.offset)?;
        self.cursor = cursor;
        Ok(true)
    }

    pub fn read_part(&mut self, filter: &Filter) -> io::Result<Part> {
        let mut part = Part::default();
        let mut bytes_read = 0;
        let mut line = Vec::new();
        while bytes_read < PART_BYTES
            && let Some(file) = self.files.front_mut()
        {
            let length = file.read_line(&mut line)?;
            if length == 0 {
                self.files.pop_front();
                continue;
            }
            bytes_read += length;
            self.cursor = Cursor { file: file.id, offset: file.offset };
            let is_readable = length <= MAX_LINE_BYTES && part.add(&line, self.cursor, filter).is_some();
            if !is_readable {
                part.damage.add(Damage { count: 1, first_file: Some(file.name.clone()) });
            }
        }
        Ok(part)
    }
}

impl Part {
    /// Keeps `line` if `filter` accepts it. Returns `None` if the line is damaged.
    fn add(&mut self, line: &[u8], cursor: Cursor, filter: &Filter) -> Option<()> {
        // An editor may have saved the file with a byte order mark, and with CRLF.
        let text = std::str::from_utf8(line).ok()?.trim_start_matches('\u{feff}').trim();
        if text.is_empty() {
            return Some(());
        }
        let fields = AuditLine::parse(text)?;
        if filter.accepts(&fields, fields.time.parse().ok()?) {
            self.matches.push(Match { line: JsonText::trusted(text.to_owned()), cursor });
        }
        Some(())
    }
}

impl Damage {
    pub fn add(&mut self, later: Self) {
        self.count += later.count;
        self.first_file = self.first_file.take().or(later.first_file);
    }
}

impl OpenFile {
    fn open(path: &Path) -> io::Result<Self> {
        let mut file = files::open_nonblocking(path)?;
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let mut head = Vec::new();
        (&file).take(IDENTIFYING_BYTES).read_to_end(&mut head)?;
        file.rewind()?;
        let hash = Sha256::digest(head.trim_ascii_start().split(|byte| *byte == b'\n').next().unwrap_or(&[]));
        Ok(Self {
            name: file_name(path),
            id: u32::from_be_bytes([hash[0], hash[1], hash[2], hash[3]]),
            size: metadata.len(),
            offset: 0,
            content: BufReader::with_capacity(BUFFER_BYTES, file.take(metadata.len())),
        })
    }

    /// Call this before the first read, while the buffer is empty.
    fn skip_to(&mut self, offset: u64) -> io::Result<()> {
        let rest = self.content.get_mut();
        rest.get_mut().seek(SeekFrom::Start(offset))?;
        rest.set_limit(self.size - offset);
        self.offset = offset;
        Ok(())
    }

    /// Puts the next line in `line`, up to [`MAX_LINE_BYTES`] of it, and returns its whole length. That is 0 at the end.
    fn read_line(&mut self, line: &mut Vec<u8>) -> io::Result<u64> {
        line.clear();
        let mut length = (&mut self.content).take(MAX_LINE_BYTES).read_until(b'\n', line)? as u64;
        if length == MAX_LINE_BYTES && !line.ends_with(b"\n") {
            length += self.content.skip_until(b'\n')? as u64;
        }
        self.offset += length;
        Ok(length)
    }
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

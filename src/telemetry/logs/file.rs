//! One log on disk: the current file and its rotated predecessors. The existing rotation crates panic on a
//! full disk or a missing folder, which the daemon has to survive.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use crate::api::LogRecord;
use crate::platform::files;

pub struct LogFile {
    path: PathBuf,
    rotated_files: usize,
}

impl LogFile {
    /// Returns the log of `server`, or the daemon's own log for `None`.
    pub fn new(folder: &Path, server: Option<&str>) -> Self {
        let name = server.map_or("daemon".to_owned(), |server| {
            format!("server-{}", crate::platform::paths::safe_file_stem(server))
        });
        Self::at(folder.join(name + ".log"), 1)
    }

    pub fn at(path: PathBuf, rotated_files: usize) -> Self {
        Self { path, rotated_files }
    }

    /// Appends whole lines, rotating first if they would make the file larger than `max_size`. The file is
    /// open only during this call, so that the logs of many servers do not use up file descriptors.
    pub fn append(&self, lines: &[u8], max_size: u64) -> io::Result<()> {
        let mut file = self.open()?;
        let mut size = file.metadata()?.len();
        if size > 0 && size + lines.len() as u64 > max_size {
            for generation in (1..self.rotated_files).rev() {
                let _ = fs::rename(self.rotated_path(generation), self.rotated_path(generation + 1));
            }
            fs::rename(&self.path, self.rotated_path(1))?;
            (file, size) = (self.open()?, 0);
        }
        let written = file.write_all(lines);
        if written.is_err() {
            // A partly written line is removed, because it would corrupt the next line too.
            let _ = file.set_len(size);
        }
        written
    }

    /// Ends a last line that was cut off, as by a power cut, so that it does not spoil the next line too.
    pub fn end_torn_line(&self) {
        let last_byte = || {
            let mut file = files::open_nonblocking(&self.path)?;
            let mut byte = [0];
            file.seek(SeekFrom::End(-1))?;
            file.read_exact(&mut byte).map(|()| byte[0])
        };
        if last_byte().is_ok_and(|byte| byte != b'\n') {
            let _ = self.append(b"\n", u64::MAX);
        }
    }

    /// Returns the path of every file that the log may have.
    pub fn paths_oldest_first(&self) -> impl Iterator<Item = PathBuf> {
        let rotated = (1..=self.rotated_files).rev().map(|generation| self.rotated_path(generation));
        rotated.chain([self.path.clone()])
    }

    /// Returns the last `limit` records, oldest first.
    pub fn tail(&self, limit: usize) -> Vec<LogRecord> {
        let mut records = Vec::new();
        for path in [self.path.clone(), self.rotated_path(1)] {
            let wanted = limit - records.len();
            if wanted > 0
                && let Ok(content) = files::read_bounded(&path, u64::MAX)
            {
                let lines = content.rsplit(|&byte| byte == b'\n');
                records.extend(
                    lines.filter_map(|line| serde_json::from_slice::<LogRecord>(line).ok()).take(wanted),
                );
            }
        }
        records.reverse();
        records
    }

    fn open(&self) -> io::Result<File> {
        let open = || files::private_file_options().append(true).open(&self.path);
        open().or_else(|_| {
            // The folder's parents are not created, so that a state folder which the user deleted stays
            // deleted.
            if let Some(folder) = self.path.parent() {
                let _ = fs::create_dir(folder);
            }
            open()
        })
    }

    fn rotated_path(&self, generation: usize) -> PathBuf {
        self.path.with_added_extension(generation.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rotation_keeps_a_limited_number_of_files() {
        let folder = tempfile::tempdir().unwrap();
        let log = LogFile::at(folder.path().join("log"), 2);
        for line in ["a\n", "b\n", "c\n", "d\n", "e\n", "f\n", "g\n"] {
            log.append(line.as_bytes(), 4).unwrap();
        }
        let content = |name| fs::read_to_string(folder.path().join(name)).unwrap();
        assert_eq!(["log", "log.1", "log.2"].map(content), ["g\n", "e\nf\n", "c\nd\n"]);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 3);
    }
}

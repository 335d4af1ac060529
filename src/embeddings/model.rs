//! The files of an embedding model, and the record of which model is in use.

use std::io;
use std::path::{Path, PathBuf};

use aws_lc_rs::digest;
use serde::{Deserialize, Serialize};

use crate::api::units::Size;
use crate::platform::files;

const RECORD_VERSION: u32 = 1;
const MAX_RECORD_BYTES: u64 = 64 * 1024;
const MAX_FILE_SIZE: Size = Size::mebibytes(1024);
/// Where a model's folder may have its ONNX file, in order of preference.
const ONNX_FILES: [&str; 4] =
    ["model.onnx", "onnx/model.onnx", "model_quantized.onnx", "onnx/model_quantized.onnx"];

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Model {
    /// What `--model` takes to choose this model: its name, or its folder.
    pub name: String,
    pub onnx: ModelFile,
    pub tokenizer: ModelFile,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ModelFile {
    pub path: PathBuf,
    pub sha256: String,
}

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    model: Model,
}

impl Model {
    /// Finds the model in a folder that the user chose, and records the hashes that its files have now.
    pub fn in_folder(folder: &Path) -> Result<Self, String> {
        let onnx = ONNX_FILES.iter().map(|name| folder.join(name)).find(|path| path.is_file());
        let onnx = onnx.ok_or("it has no model.onnx or onnx/model.onnx")?;
        Ok(Self {
            name: folder.display().to_string(),
            onnx: ModelFile::as_it_is(onnx)?,
            tokenizer: ModelFile::as_it_is(folder.join("tokenizer.json"))?,
        })
    }

    /// Reads the record at `path`. Returns `None` if there is none, which means that search by meaning is off.
    pub fn read_record(path: &Path) -> Result<Option<Self>, String> {
        let json = match files::read_bounded(path, MAX_RECORD_BYTES) {
            Ok(json) => json,
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(cause) => return Err(format!("its record cannot be read ({cause})")),
        };
        match serde_json::from_slice(&json) {
            Ok(Record { version: RECORD_VERSION, model }) => Ok(Some(model)),
            _ => Err("its record is damaged, or is from a newer version".to_owned()),
        }
    }

    pub fn write_record(&self, path: &Path) -> io::Result<()> {
        let record = Record { version: RECORD_VERSION, model: self.clone() };
        files::write_atomically(path, &serde_json::to_vec(&record)?)
    }

    /// Identifies the model's content. Vectors can be compared only if the same model made them.
    pub fn fingerprint(&self) -> [u8; 32] {
        sha256(format!("{} {}", self.onnx.sha256, self.tokenizer.sha256).as_bytes())
    }
}

impl ModelFile {
    fn as_it_is(path: PathBuf) -> Result<Self, String> {
        let sha256 = hex::encode(sha256(&read(&path)?));
        Ok(Self { path, sha256 })
    }

    /// Reads the file, and fails unless it has the recorded hash.
    pub fn read_verified(&self) -> Result<Vec<u8>, String> {
        let content = read(&self.path)?;
        if !self.matches(&content) {
            return Err(format!("{} is damaged or has changed", file_name(&self.path)));
        }
        Ok(content)
    }

    pub fn matches(&self, content: &[u8]) -> bool {
        hex::encode(sha256(content)) == self.sha256
    }
}

/// Hashes with aws-lc, which takes milliseconds for a model even in a build that is not optimised for speed.
pub fn sha256(content: &[u8]) -> [u8; 32] {
    let mut hash = [0; 32];
    hash.copy_from_slice(digest::digest(&digest::SHA256, content).as_ref());
    hash
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    let name = file_name(path);
    files::read_bounded(path, MAX_FILE_SIZE.0).map_err(|cause| match cause.kind() {
        io::ErrorKind::NotFound => format!("{name} is missing"),
        io::ErrorKind::FileTooLarge => format!("{name} is larger than {MAX_FILE_SIZE}"),
        _ => format!("{name} cannot be read ({cause})"),
    })
}

/// Errors name only the file, because they reach guests, who are not told the daemon's paths.
fn file_name(path: &Path) -> impl std::fmt::Display {
    path.file_name().unwrap_or_default().display()
}

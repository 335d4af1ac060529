//! Downloads the default model from a Hugging Face hub, at a pinned revision and with pinned hashes.

use std::collections::BTreeMap;
use std::path::Path;

use reqwest::Client;

use super::model::{Model, ModelFile};
use crate::api::{Code, Error, Progress};
use crate::platform::files;
use crate::upstream::download_client;
use crate::util::blocking;
use crate::util::text::root_cause;

pub const DEFAULT_MODEL: &str = "all-MiniLM-L6-v2";
const DEFAULT_HUB: &str = "https://huggingface.co";
const REPOSITORY: &str = "Xenova/all-MiniLM-L6-v2";
const REVISION: &str = "751bff37182d3f1213fa05d7196b954e230abad9";
const MEGABYTE: usize = 1_000_000;

struct PinnedFile {
    /// The path within the repository.
    path: &'static str,
    bytes: usize,
    sha256: &'static str,
}

const TOKENIZER: PinnedFile = PinnedFile {
    path: "tokenizer.json",
    bytes: 711_661,
    sha256: "da0e79933b9ed51798a3ae27893d3c5fa4a201126cef75586296df9b4d2c62a0",
};

const ONNX: PinnedFile = PinnedFile {
    path: "onnx/model_quantized.onnx",
    bytes: 22_972_370,
    sha256: "afdb6f1a0e45b715d0bb9b11772f032c399babd23bfc31fed1c170afc848bdb1",
};

pub struct Download<'a> {
    /// The folder that gets a folder for the model.
    pub folder: &'a Path,
    /// The environment variables that select the hub, the proxy and additional certificate authorities.
    pub variables: &'a BTreeMap<String, String>,
    pub report: &'a dyn Fn(Progress),
}

impl Download<'_> {
    /// Returns the default model, after downloading those of its files that are missing or damaged.
    pub async fn default_model(&self) -> Result<Model, Error> {
        let tokenizer = self.ensure(&TOKENIZER).await?;
        Ok(Model { name: DEFAULT_MODEL.to_owned(), onnx: self.ensure(&ONNX).await?, tokenizer })
    }

    async fn ensure(&self, pinned: &PinnedFile) -> Result<ModelFile, Error> {
        let path = self.folder.join(DEFAULT_MODEL).join(pinned.path);
        let file = ModelFile { path, sha256: pinned.sha256.to_owned() };
        let existing = file.clone();
        if blocking::always(move || existing.read_verified().is_ok()).await {
            return Ok(file);
        }
        let client = download_client(self.variables.clone())
            .await
            .map_err(|cause| Code::BadConfig.error(format!("The download {cause}.")))?;
        let content = self.fetch(&client, pinned).await.map_err(|cause| failure(pinned, &cause))?;
        let mismatch = failure(pinned, "its SHA-256 hash is not the pinned one");
        blocking::always(move || {
            if !file.matches(&content) {
                return Err(mismatch);
            }
            let created = file.path.parent().map_or(Ok(()), files::create_private_dir);
            created.and_then(|()| files::write_atomically(&file.path, &content)).map_err(|cause| {
                Code::FileError.error(format!("Cannot write {}: {cause}.", file.path.display()))
            })?;
            Ok(file)
        })
        .await
    }

    async fn fetch(&self, client: &Client, pinned: &PinnedFile) -> Result<Vec<u8>, String> {
        let hub = self.variables.get("HF_ENDPOINT").filter(|hub| !hub.is_empty());
        let hub = hub.map_or(DEFAULT_HUB, |hub| hub.trim_end_matches('/'));
        let url = format!("{hub}/{REPOSITORY}/resolve/{REVISION}/{}", pinned.path);
        // The URL is left out of errors, because HF_ENDPOINT may hold a password.
        let explain = |cause: reqwest::Error| root_cause(&cause.without_url());
        let mut response = client.get(url).send().await.map_err(explain)?;
        if !response.status().is_success() {
            return Err(format!("the hub answered {}", response.status()));
        }
        let mut content = Vec::with_capacity(pinned.bytes);
        while let Some(chunk) = response.chunk().await.map_err(explain)? {
            let received = content.len() + chunk.len();
            if received > pinned.bytes {
                return Err("it is larger than the pinned file".to_owned());
            }
            if received / MEGABYTE > content.len() / MEGABYTE {
                (self.report)(Progress {
                    progress: (received / MEGABYTE).into(),
                    total: Some(pinned.bytes.div_ceil(MEGABYTE).into()),
                    message: Some(format!("MB of {DEFAULT_MODEL} downloaded")),
                });
            }
            content.extend_from_slice(&chunk);
        }
        Ok(content)
    }
}

fn failure(pinned: &PinnedFile, cause: &str) -> Error {
    Code::Unavailable.error(format!(
        "Cannot download {} of {REPOSITORY}: {cause}. Check the network, set HF_ENDPOINT to a mirror, \
         or pass --model the folder of a copy.",
        pinned.path
    ))
}

//! Counts tokens with the helper process, and caches the counts by a hash of the text.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader, BufWriter};
use tokio::process::Child;

use crate::platform::own_process;
use crate::util::{blocking, subprocess, testing};

const MAX_CACHED_COUNTS: usize = 16_384;
const COUNT_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone, Copy)]
pub struct TokenCount {
    /// A hash of the text.
    pub hash: u64,
    pub tokens: u64,
}

#[derive(Default)]
pub struct TokenCounter {
    helper: Option<Child>,
    hasher: RandomState,
    /// Token counts by the hash of the text.
    cache: HashMap<u64, u64>,
}

impl TokenCounter {
    /// Counts the tokens of each text, starting the helper if needed. Logs the cause and returns `None` on failure.
    pub async fn count(&mut self, texts: Arc<[Arc<str>]>) -> Option<Vec<TokenCount>> {
        if testing::without_tokenizer() {
            return None;
        }
        let (hasher, shared) = (self.hasher.clone(), texts.clone());
        let hash_all = move || shared.iter().map(|text| hasher.hash_one(text)).collect::<Vec<_>>();
        let hashes = blocking::if_large(texts.iter().map(|text| text.len()).sum(), hash_all).await;
        if self.cache.len() + texts.len() > MAX_CACHED_COUNTS {
            self.cache.clear();
        }
        let unknown: HashMap<u64, &str> = std::iter::zip(&hashes, &*texts)
            .filter(|(hash, _)| !self.cache.contains_key(hash))
            .map(|(&hash, text)| (hash, &**text))
            .collect();
        if !unknown.is_empty() {
            let answer = tokio::time::timeout(COUNT_TIMEOUT, self.ask_helper(&unknown)).await;
            if let Err(cause) = answer.unwrap_or_else(|elapsed| Err(elapsed.into())) {
                tracing::warn!("cannot count tokens: {cause}");
                self.stop_helper().await;
                return None;
            }
        }
        hashes.into_iter().map(|hash| Some(TokenCount { hash, tokens: *self.cache.get(&hash)? })).collect()
    }

    pub fn is_helper_running(&self) -> bool {
        self.helper.is_some()
    }

    pub async fn stop_helper(&mut self) {
        if let Some(mut helper) = self.helper.take() {
            let _ = helper.kill().await;
        }
    }

    /// Adds the count of each text to the cache, under its hash.
    async fn ask_helper(&mut self, texts: &HashMap<u64, &str>) -> io::Result<()> {
        let helper = match &mut self.helper {
            Some(helper) => helper,
            none => none.insert(subprocess::spawn(own_process::helper(subprocess::TOKEN_COUNTER))?),
        };
        let (Some(input), Some(output)) = (&mut helper.stdin, &mut helper.stdout) else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        let (mut input, mut output) = (BufWriter::new(input), BufReader::new(output));
        let write = async {
            for text in texts.values() {
                subprocess::write_text(&mut input, text).await?;
            }
            input.flush().await
        };
        let read = async {
            for &hash in texts.keys() {
                self.cache.insert(hash, output.read_u64().await?);
            }
            Ok(())
        };
        tokio::try_join!(write, read).map(drop)
    }
}

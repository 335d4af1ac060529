//! Counts tokens with the helper process, and caches the counts by a hash of the text.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};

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
    /// Counts the tokens of `text`, starting the helper if needed. Logs the cause and returns `None` on
    /// failure.
    pub async fn count(&mut self, text: &Arc<str>) -> Option<TokenCount> {
        if testing::without_tokenizer() {
            return None;
        }
        let (hasher, shared) = (self.hasher.clone(), text.clone());
        let hash = blocking::if_large(text.len(), move || hasher.hash_one(shared)).await;
        if let Some(&tokens) = self.cache.get(&hash) {
            return Some(TokenCount { hash, tokens });
        }
        let answer = tokio::time::timeout(COUNT_TIMEOUT, self.ask_helper(text)).await;
        match answer.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Ok(tokens) => {
                if self.cache.len() >= MAX_CACHED_COUNTS {
                    self.cache.clear();
                }
                self.cache.insert(hash, tokens);
                Some(TokenCount { hash, tokens })
            }
            Err(cause) => {
                tracing::warn!("cannot count tokens: {cause}");
                self.stop_helper().await;
                None
            }
        }
    }

    pub fn is_helper_running(&self) -> bool {
        self.helper.is_some()
    }

    pub async fn stop_helper(&mut self) {
        if let Some(mut helper) = self.helper.take() {
            let _ = helper.kill().await;
        }
    }

    async fn ask_helper(&mut self, text: &str) -> io::Result<u64> {
        let helper = match &mut self.helper {
            Some(helper) => helper,
            none => none.insert(spawn_helper()?),
        };
        let (Some(input), Some(output)) = (&mut helper.stdin, &mut helper.stdout) else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        subprocess::write_text(input, text).await?;
        output.read_u64().await
    }
}

fn spawn_helper() -> io::Result<Child> {
    Command::from(own_process::helper(subprocess::TOKEN_COUNTER))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
}

//! The daemon's side of the helper process. A task owns the process, so that a search which gives up never leaves half
//! a message in the pipe. The task starts the process when it is needed, and stops it when it is idle.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::process::Child;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use super::protocol::{Reply, Request, Start};
use crate::catalog::search::Index;
use crate::platform::own_process;
use crate::util::{blocking, clock, compute, subprocess, text};

/// A helper that takes longer than this to reply is killed.
const REPLY_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_QUEUED_QUERIES: usize = 64;
/// The model reads less of a query than this.
const MAX_QUERY_BYTES: usize = 2048;
const HELPER_STOPPED: &str = "its process stopped";

pub enum Comparison {
    /// The similarity of each tool of the index to the query. The list is empty if the model cannot read the query.
    Similarities(Vec<f32>),
    /// This many tools are still being embedded.
    Pending(usize),
}

struct Query {
    index: Arc<Index>,
    text: String,
    reply: oneshot::Sender<Result<Comparison, String>>,
}

/// Dropping this kills the helper.
pub struct Embedder {
    queries: mpsc::Sender<Query>,
    task: JoinHandle<()>,
}

impl Embedder {
    pub fn new(start: Start, idle_timeout: Duration) -> Self {
        let (queries, received) = mpsc::channel(MAX_QUEUED_QUERIES);
        let helper = Helper { start, process: None, unfinished: None };
        Self { queries, task: actix::spawn(helper.serve(received, idle_timeout)) }
    }

    /// Compares `query` with each tool of `index`, and begins to embed the tools that are new. An error is a clause
    /// about the model.
    pub async fn compare(&self, index: &Arc<Index>, query: &str) -> Result<Comparison, String> {
        let (reply, received) = oneshot::channel();
        let text = text::truncate(query, MAX_QUERY_BYTES).into_owned();
        // If the task has ended, the query is dropped, and so the wait for its reply fails.
        let _ = self.queries.send(Query { index: index.clone(), text, reply }).await;
        received.await.unwrap_or_else(|_| Err(HELPER_STOPPED.to_owned()))
    }
}

impl Drop for Embedder {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct Helper {
    start: Start,
    process: Option<Child>,
    /// The latest index that had tools left to embed. The helper is not idle until they are done.
    unfinished: Option<Arc<Index>>,
}

impl Helper {
    async fn serve(mut self, mut queries: mpsc::Receiver<Query>, idle_timeout: Duration) {
        loop {
            tokio::select! {
                query = queries.recv() => {
                    let Some(query) = query else { return };
                    if !query.reply.is_closed() {
                        let _ = query.reply.send(self.compare(query.index, query.text).await);
                    }
                }
                () = tokio::time::sleep(idle_timeout), if self.process.is_some() => self.stop_if_done().await,
            }
        }
    }

    async fn stop_if_done(&mut self) {
        if let Some(index) = self.unfinished.take()
            && let Ok(Comparison::Pending(_)) = self.compare(index, String::new()).await
        {
            return;
        }
        self.stop().await;
    }

    async fn stop(&mut self) {
        self.unfinished = None;
        if let Some(mut process) = self.process.take() {
            let _ = process.kill().await;
        }
    }

    async fn compare(&mut self, index: Arc<Index>, query: String) -> Result<Comparison, String> {
        let cause = match clock::timeout(REPLY_TIMEOUT, self.ask(&index, query)).await {
            Some(Ok(Reply::Similarities(similarities))) => {
                self.unfinished.take_if(|unfinished| unfinished.id() == index.id());
                return Ok(Comparison::Similarities(similarities));
            }
            Some(Ok(Reply::Pending(count))) => {
                self.unfinished = Some(index);
                return Ok(Comparison::Pending(count));
            }
            Some(Ok(Reply::Failed(cause))) => text::printable_name(&cause),
            Some(Ok(Reply::UnknownCorpus) | Err(_)) => HELPER_STOPPED.to_owned(),
            None => "its process does not answer".to_owned(),
        };
        tracing::warn!("the embedding model failed: {cause}");
        self.stop().await;
        Err(cause)
    }

    async fn ask(&mut self, index: &Arc<Index>, query: String) -> io::Result<Reply> {
        let request = Request { corpus: index.id(), texts: None, query };
        let reply = self.exchange(&serde_json::to_string(&request)?).await?;
        if !matches!(reply, Reply::UnknownCorpus) {
            return Ok(reply);
        }
        let index = index.clone();
        let with_texts =
            move || serde_json::to_string(&Request { texts: Some(index.texts_to_embed()), ..request });
        self.exchange(&compute::turn().await.run(with_texts).await?).await
    }

    async fn exchange(&mut self, request: &str) -> io::Result<Reply> {
        let is_new = self.process.is_none();
        let process = match &mut self.process {
            Some(process) => process,
            none => none.insert(subprocess::spawn(own_process::helper(subprocess::EMBEDDINGS))?),
        };
        let (Some(input), Some(output)) = (&mut process.stdin, &mut process.stdout) else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        if is_new {
            subprocess::write_text(input, &serde_json::to_string(&self.start)?).await?;
        }
        subprocess::write_text(input, request).await?;
        let length = output.read_u64().await?;
        let mut reply = Vec::new();
        output.take(length).read_to_end(&mut reply).await?;
        Ok(blocking::if_large(reply.len(), move || serde_json::from_slice(&reply)).await?)
    }
}

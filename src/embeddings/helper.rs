//! The helper process that runs the embedding model and holds the vectors. Its main thread answers the daemon, and a
//! second thread embeds new tools, so that a search never waits behind them.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::encoder::{Encoder, Failure, TextReader, dot_product};
use super::protocol::{Reply, Request, Start};
use super::store::{self, Key, Store};
use crate::platform::{files, own_process};
use crate::util::subprocess;
use crate::util::sync::Mutex;

/// Callers and projects each see different tools. A corpus that was dropped is sent again when it is needed.
const MAX_CORPORA: usize = 8;
/// A long run of embedding is saved this often, so that little is lost if the helper is killed.
const SAVE_INTERVAL: Duration = Duration::from_secs(10);

/// What the two threads share.
struct State {
    store: Store,
    /// The corpora, most recently searched first.
    corpora: VecDeque<Corpus>,
    /// Why the indexing thread has stopped.
    failure: Option<String>,
}

struct Corpus {
    id: u64,
    /// The key of each text.
    keys: Vec<Key>,
    /// The texts that had no vector when the corpus arrived, and that have not been embedded since.
    pending: Vec<(Key, String)>,
}

struct Searcher {
    reader: TextReader,
    encoder: Encoder,
    state: Arc<Mutex<State>>,
    wake_indexer: mpsc::Sender<()>,
}

struct Indexer {
    encoder: Encoder,
    state: Arc<Mutex<State>>,
    store_path: PathBuf,
}

pub fn run() -> io::Result<()> {
    own_process::set_name(c"mcp-embeddings");
    own_process::leave_session();
    own_process::die_with_parent();
    // A panic on any thread ends the process, which the daemon notices.
    std::panic::set_hook(Box::new(|_| std::process::exit(1)));
    let (mut input, mut output) = (io::stdin().lock(), io::stdout().lock());
    let searcher = Searcher::start(serde_json::from_str(&subprocess::read_text(&mut input)?)?);
    own_process::release_free_memory();
    while let Ok(request) = subprocess::read_text(&mut input) {
        let reply = match &searcher {
            Ok(searcher) => searcher.answer(serde_json::from_str(&request)?).map_err(|it| it.to_string()),
            Err(cause) => Err(cause.to_string()),
        };
        let reply = serde_json::to_vec(&reply.unwrap_or_else(Reply::Failed))?;
        output.write_all(&(reply.len() as u64).to_be_bytes())?;
        output.write_all(&reply)?;
        output.flush()?;
    }
    Ok(())
}

impl Searcher {
    fn start(Start { model, store: store_path }: Start) -> Result<Self, Failure> {
        let tokenizer_json = String::from_utf8(model.tokenizer.read_verified()?)?;
        let reader = TextReader::new(&tokenizer_json)?;
        let encoder = Encoder::load(&model)?;
        // This also proves that the model runs.
        let dimensions = encoder.encode(&reader.read("tool")?)?.len();
        let store = Store::open(&store_path, model.fingerprint(), dimensions);
        let state = Arc::new(Mutex::new(State { store, corpora: VecDeque::new(), failure: None }));

        let (wake_indexer, wakeups) = mpsc::channel();
        let indexer = Indexer { encoder: encoder.with_own_thread(), state: state.clone(), store_path };
        std::thread::Builder::new().spawn(move || {
            if let Err(cause) = indexer.run(&tokenizer_json, &wakeups) {
                indexer.state.lock().failure = Some(cause.to_string());
            }
        })?;
        Ok(Self { reader, encoder, state, wake_indexer })
    }

    fn answer(&self, request: Request) -> Result<Reply, Failure> {
        let mut state = self.state.lock();
        if let Some(cause) = &state.failure {
            return Err(cause.as_str().into());
        }
        let Some(corpus) = state.take_corpus(request.corpus, request.texts) else {
            return Ok(Reply::UnknownCorpus);
        };
        let reply = match corpus.pending.len() {
            0 => Reply::Similarities(self.similarities(&request.query, &corpus, &state.store)?),
            pending => {
                self.wake_indexer.send(())?;
                Reply::Pending(pending)
            }
        };
        state.corpora.push_front(corpus);
        state.corpora.truncate(MAX_CORPORA);
        Ok(reply)
    }

    fn similarities(&self, query: &str, corpus: &Corpus, store: &Store) -> Result<Vec<f32>, Failure> {
        if !self.reader.knows_a_word_of(query) {
            return Ok(Vec::new());
        }
        let query = self.encoder.encode(&self.reader.read(query)?)?;
        Ok(corpus.keys.iter().map(|key| dot_product(&query, store.get(key).unwrap_or_default())).collect())
    }
}

impl State {
    /// Removes and returns the corpus `id`, or else makes it from `texts`.
    fn take_corpus(&mut self, id: u64, texts: Option<Vec<String>>) -> Option<Corpus> {
        if let Some(position) = self.corpora.iter().position(|corpus| corpus.id == id) {
            return self.corpora.remove(position);
        }
        let texts = texts?;
        let keys: Vec<_> = texts.iter().map(|text| store::key_of(text)).collect();
        let pending = keys.iter().copied().zip(texts).filter(|(key, _)| self.store.get(key).is_none());
        Some(Corpus { id, pending: pending.collect(), keys })
    }

    /// Returns a text to embed, and whether it is the last that its corpus waits for. The corpus that needs the least
    /// work comes first, so that one caller's thousands of new tools do not hold up another caller's few.
    fn next_text(&mut self) -> Option<(Key, String, bool)> {
        for corpus in &mut self.corpora {
            while corpus.pending.pop_if(|(key, _)| self.store.get(key).is_some()).is_some() {}
        }
        let unfinished = self.corpora.iter().map(|corpus| &corpus.pending).filter(|it| !it.is_empty());
        let pending = unfinished.min_by_key(|pending| pending.len())?;
        let (key, text) = pending.last()?;
        let is_last = pending.iter().all(|(other, _)| other == key || self.store.get(other).is_some());
        Some((*key, text.clone(), is_last))
    }
}

impl Indexer {
    fn run(&self, tokenizer_json: &str, wakeups: &mpsc::Receiver<()>) -> Result<(), Failure> {
        // The tokenizer takes time and memory, and most runs of the helper have nothing new to embed.
        wakeups.recv()?;
        let reader = TextReader::new(tokenizer_json)?;
        loop {
            self.embed_pending(&reader)?;
            wakeups.recv()?;
        }
    }

    fn embed_pending(&self, reader: &TextReader) -> Result<(), Failure> {
        let mut last_save = Instant::now();
        loop {
            let Some((key, text, is_last)) = self.state.lock().next_text() else { return Ok(()) };
            let vector = self.encoder.encode(&reader.read(&text)?)?;
            self.state.lock().store.insert(key, vector);
            // The text stays pending until the next round, so a corpus is on disk before it is reported as complete.
            if is_last || last_save.elapsed() > SAVE_INTERVAL {
                self.save();
                last_save = Instant::now();
            }
        }
    }

    fn save(&self) {
        let content = {
            let State { store, corpora, .. } = &mut *self.state.lock();
            store.evict(&corpora.iter().flat_map(|corpus| &corpus.keys).collect());
            store.encode()
        };
        // If the disk is full, the vectors still serve this run, and the next run makes them again.
        let _ = files::write_cache(&self.store_path, &content);
    }
}

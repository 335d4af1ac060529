//! Ranks tools for a search query. The score is BM25F over several weighted fields, boosted by how much of
//! the tool's name the query covers. With search by meaning, that score is combined with the similarity of embeddings.

mod terms;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use heck::ToSnakeCase;
use indexmap::{IndexMap, IndexSet};
use serde_json::Value;

use super::{Catalog, Tool};
use crate::util::text;
use terms::tokenize;

const FIELD_COUNT: usize = 6;
/// The weights of the fields: tool name, title and first sentence, other descriptions, server name,
/// argument names, and argument descriptions.
const FIELD_WEIGHTS: [f32; FIELD_COUNT] = [3.0, 1.5, 0.7, 1.5, 0.5, 0.3];
/// BM25's `k1`, which sets how quickly repeats of a term stop adding to the score.
const K1: f32 = 1.2;
/// BM25's `b`, which sets how much a long field is penalized.
const B: f32 = 0.5;
/// The weight of a synonym or a fuzzy match, where an exact match weighs 1.
const INEXACT_MATCH_WEIGHT: f32 = 0.6;
const MAX_QUERY_TERMS: usize = 64;
const MAX_FUZZY_MATCHES: usize = 16;
const MAX_FIELD_BYTES: usize = 8192;
/// The most terms that one server adds to the index. Each costs far more memory than its text.
const MAX_NEW_TERMS_PER_SERVER: usize = 200_000;
/// A tool's score is its similarity plus its word score divided by the best word score and this. So words add less than
/// 1, and add little if even their best match is weak.
const WORD_SCORE_DAMPING: f32 = 10.0;
/// A tool that shares no word with the query matches only if it is at least this similar.
const MIN_SIMILARITY: f32 = 0.25;
/// The embedding model reads less of a name or description than this.
const MAX_EMBEDDED_BYTES: usize = 1024;

/// The position of a term in [`Index::postings`].
type TermId = usize;

/// One server whose tools are indexed.
pub struct Source {
    pub server: String,
    /// The server's description in the config.
    pub description: Option<String>,
    pub catalog: Arc<Catalog>,
}

/// An inverted index with one document for each tool.
pub struct Index {
    id: u64,
    sources: Vec<Source>,
    documents: Vec<Document>,
    /// For each term, the documents that contain it and the term's weighted frequency in each.
    postings: IndexMap<String, Vec<(u32, f32)>>,
}

struct Document {
    source_index: usize,
    tool_index: usize,
    name_terms: Vec<TermId>,
}

impl Index {
    pub fn build(sources: Vec<Source>) -> Self {
        let mut postings = IndexMap::<String, Vec<(u32, f32)>>::new();
        let mut documents = Vec::new();
        let mut fields_by_document = Vec::new();
        for (source_index, source) in sources.iter().enumerate() {
            let max_terms = postings.len() + MAX_NEW_TERMS_PER_SERVER;
            let mut term_ids = |text: &str| -> Vec<TermId> {
                let intern = |term: String| match postings.get_index_of(&term) {
                    None if postings.len() < max_terms => Some(postings.insert_full(term, Vec::new()).0),
                    known => known,
                };
                tokenize(&text::truncate(text, MAX_FIELD_BYTES)).into_iter().filter_map(intern).collect()
            };
            for (tool_index, tool) in source.catalog.tools().enumerate() {
                documents.push(Document { source_index, tool_index, name_terms: term_ids(tool.name) });
                fields_by_document.push(field_texts(source, tool).map(|field| term_ids(&field)));
            }
        }

        let average_lengths: [f32; FIELD_COUNT] = std::array::from_fn(|field| {
            let total: usize = fields_by_document.iter().map(|fields| fields[field].len()).sum();
            total as f32 / documents.len() as f32
        });
        for (document, fields) in (0..).zip(&fields_by_document) {
            let mut frequencies = HashMap::<TermId, f32>::new();
            for ((terms, weight), average_length) in fields.iter().zip(FIELD_WEIGHTS).zip(average_lengths) {
                let normalized_weight = weight / (1.0 - B + B * terms.len() as f32 / average_length);
                for &term in terms {
                    *frequencies.entry(term).or_default() += normalized_weight;
                }
            }
            for (term, frequency) in frequencies {
                postings[term].push((document, frequency));
            }
        }
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), sources, documents, postings }
    }

    /// Returns a number that no other index of this process has.
    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn tool_count(&self) -> usize {
        self.documents.len()
    }

    /// Returns the text that stands for each tool in search by meaning: the words of its name, and its description.
    pub fn texts_to_embed(&self) -> Vec<String> {
        let words = |name: &str| text::truncate(name, MAX_EMBEDDED_BYTES).to_snake_case().replace('_', " ");
        let text_of = |(_, tool): (&str, Tool)| {
            let definition = tool.definition();
            let description = definition["description"].as_str().unwrap_or_default();
            format!("{}: {}", words(tool.name), text::truncate(description, MAX_EMBEDDED_BYTES))
        };
        self.documents
            .iter()
            .map(|document| self.tool_of(document).map(text_of).unwrap_or_default())
            .collect()
    }

    /// Returns whether this index was built from exactly these sources, and so can be reused for them.
    pub fn is_built_from(&self, sources: &[Source]) -> bool {
        let is_same = |(ours, theirs): (&Source, &Source)| {
            Arc::ptr_eq(&ours.catalog, &theirs.catalog)
                && ours.server == theirs.server
                && ours.description == theirs.description
        };
        self.sources.len() == sources.len() && self.sources.iter().zip(sources).all(is_same)
    }

    /// Returns the size in bytes of the indexed catalogs, which the cost of a search grows with.
    pub fn size(&self) -> usize {
        self.sources.iter().map(|source| source.catalog.json().len()).sum()
    }

    /// Returns the matching tools, best first, each with its server's name. A tool whose name is the whole
    /// query always comes first.
    ///
    /// `similarities` says how similar each of [`Self::texts_to_embed`] is to the query. If it is empty, only words
    /// count.
    pub fn search(&self, query: &str, similarities: &[f32], limit: usize) -> Vec<(&str, Tool<'_>)> {
        let query = text::truncate(query.trim(), MAX_FIELD_BYTES);
        let word_scores = self.word_scores(&query);
        let best_word_score = word_scores.iter().copied().fold(0.0, f32::max);

        let mut hits: Vec<(f32, usize)> = Vec::new();
        for (index, (document, word_score)) in self.documents.iter().zip(word_scores).enumerate() {
            let similarity = similarities.get(index).copied().unwrap_or_default();
            if self.tool_of(document).is_some_and(|(_, tool)| tool.name.eq_ignore_ascii_case(&query)) {
                hits.push((f32::MAX, index));
            } else if word_score > 0.0 || similarity >= MIN_SIMILARITY {
                hits.push((similarity + word_score / (best_word_score + WORD_SCORE_DAMPING), index));
            }
        }
        hits.sort_unstable_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
        hits.into_iter().take(limit).filter_map(|(_, index)| self.tool_of(&self.documents[index])).collect()
    }

    /// Returns each document's score for the words of `query`, which is 0 if none of them matches.
    fn word_scores(&self, query: &str) -> Vec<f32> {
        let query_terms: IndexSet<_> = tokenize(query).into_iter().collect();
        let mut scores = vec![0.0_f32; self.documents.len()];
        // In each document, only the best of one query term's expansions counts.
        let mut best_for_term = scores.clone();
        let mut match_weights = HashMap::<TermId, f32>::new();
        for term in query_terms.iter().take(MAX_QUERY_TERMS) {
            // A rare synonym must not outweigh the common word that was typed.
            let max_idf = self.postings.get_index_of(term).map_or(f32::MAX, |id| self.idf(id));
            for (id, match_weight) in self.expand(term) {
                let highest = match_weights.entry(id).or_default();
                *highest = highest.max(match_weight);
                let weight = match_weight * self.idf(id).min(max_idf);
                for &(document, frequency) in &self.postings[id] {
                    let best = &mut best_for_term[document as usize];
                    *best = best.max(weight * frequency / (K1 + frequency));
                }
            }
            for (score, best) in scores.iter_mut().zip(&mut best_for_term) {
                *score += std::mem::take(best);
            }
        }

        for (document, score) in self.documents.iter().zip(&mut scores).filter(|(_, score)| **score > 0.0) {
            *score *= 1.0 + self.name_coverage(document, &match_weights);
        }
        scores
    }

    /// Returns the indexed terms that match a query term, each with its weight: the term itself, its
    /// synonyms, and fuzzy matches if no tool uses the term.
    fn expand(&self, term: &str) -> Vec<(TermId, f32)> {
        let synonyms =
            terms::synonyms(term).into_iter().filter_map(|synonym| self.postings.get_index_of(&synonym));
        let mut matches: Vec<_> = synonyms.map(|id| (id, INEXACT_MATCH_WEIGHT)).collect();
        match self.postings.get_index_of(term) {
            Some(id) => matches.push((id, 1.0)),
            None => {
                let fuzzy =
                    self.postings.keys().enumerate().filter(|(_, known)| terms::is_fuzzy_match(term, known));
                matches.extend(fuzzy.take(MAX_FUZZY_MATCHES).map(|(id, _)| (id, INEXACT_MATCH_WEIGHT)));
            }
        }
        matches
    }

    /// Returns the term's inverse document frequency, which is higher for rarer terms.
    fn idf(&self, term: TermId) -> f32 {
        let total = self.documents.len() as f32;
        let containing = self.postings[term].len() as f32;
        ((total - containing + 0.5) / (containing + 0.5)).ln_1p()
    }

    /// Returns how much of the tool's name the query matches, from 0 to 1. This ranks `write_file` above
    /// `write_file_metadata` for "write a file".
    fn name_coverage(&self, document: &Document, match_weights: &HashMap<TermId, f32>) -> f32 {
        let mut covered = 0.0;
        // The total starts above zero because a name may have no terms.
        let mut total = f32::MIN_POSITIVE;
        for term in &document.name_terms {
            let idf = self.idf(*term);
            covered += idf * match_weights.get(term).unwrap_or(&0.0);
            total += idf;
        }
        covered / total
    }

    /// Returns the document's tool and the name of its server.
    fn tool_of(&self, document: &Document) -> Option<(&str, Tool<'_>)> {
        let source = &self.sources[document.source_index];
        Some((&source.server, source.catalog.nth(document.tool_index)?))
    }
}

/// Returns the text of each of a tool's fields, in the order of [`FIELD_WEIGHTS`].
fn field_texts(source: &Source, tool: Tool) -> [String; FIELD_COUNT] {
    let definition = tool.definition();
    let string = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let description = string(&definition["description"]);
    let (first_sentence, rest) = text::split_first_sentence(&description);
    let arguments = || definition["inputSchema"]["properties"].as_object().into_iter().flatten();
    let argument_text = |(_, schema): (_, &Value)| {
        let choices = schema["enum"].as_array().into_iter().flatten();
        choices.chain([&schema["description"]]).map(|value| string(value) + " ").collect::<String>()
    };
    [
        tool.name.to_owned(),
        format!("{} {first_sentence}", string(&definition["title"])),
        format!("{} {rest}", source.description.as_deref().unwrap_or_default()),
        source.server.clone(),
        arguments().map(|(name, _)| format!("{name} ")).collect(),
        arguments().map(argument_text).collect(),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::ServerInfo;
    use crate::util::json::JsonText;

    fn ranked(tools: &[&str], query: &str) -> Vec<String> {
        ranked_with(tools, query, &[])
    }

    fn ranked_with(tools: &[&str], query: &str, similarities: &[f32]) -> Vec<String> {
        let definitions = tools.iter().map(|&name| (name.to_owned(), JsonText::empty_object())).collect();
        let catalog = Arc::new(Catalog::new(ServerInfo::default(), definitions));
        let index = Index::build(vec![Source { server: "s".to_owned(), description: None, catalog }]);
        index.search(query, similarities, 10).iter().map(|(_, tool)| tool.name.to_owned()).collect()
    }

    #[test]
    fn a_fully_covered_name_ranks_first_and_unrelated_tools_are_left_out() {
        let tools = ["write_file_metadata", "ping", "write_file"];
        assert_eq!(ranked(&tools, "write a file"), ["write_file", "write_file_metadata"]);
    }

    #[test]
    fn similarity_adds_tools_and_breaks_ties_but_never_beats_an_exact_name() {
        let tools = ["send_mail", "read_mail", "inbox", "ping"];
        assert_eq!(ranked_with(&tools, "mail", &[0.3, 0.4, 0.3, 0.1]), ["read_mail", "send_mail", "inbox"]);
        assert_eq!(ranked_with(&tools, "ping", &[1.0, 0.0, 0.0, -1.0]), ["ping", "send_mail"]);
    }

    #[test]
    fn a_rare_synonym_ranks_below_the_common_word_that_was_typed() {
        let tools = ["erase_disk", "delete_file", "delete_user"];
        assert_eq!(ranked(&tools, "delete"), ["delete_file", "delete_user", "erase_disk"]);
    }

    #[test]
    fn a_tool_named_by_a_stop_word_is_found_by_its_exact_name() {
        assert_eq!(ranked(&["ping", "about"], "About"), ["about"]);
    }
}

//! Ranks tools for a search query. The score is BM25F over several weighted fields, boosted by how much of
//! the tool's name the query covers. With search by meaning, that score is combined with the similarity of embeddings.

mod terms;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use heck::ToSnakeCase;
use indexmap::IndexMap;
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
    /// Each term's inverse document frequency, which is higher for rarer terms.
    idf: Vec<f32>,
    /// Each term with each of its [`terms::fuzzy_keys`], sorted.
    terms_by_fuzzy_key: Vec<(char, u32)>,
    /// The positions of the documents, sorted by their tools' names in lower case.
    documents_by_name: Vec<u32>,
    size: usize,
}

struct Document {
    source_index: usize,
    tool_index: usize,
    name_terms: Box<[TermId]>,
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
                tokenize(&text::truncate(text, MAX_FIELD_BYTES)).filter_map(intern).collect()
            };
            for (tool_index, tool) in source.catalog.tools().enumerate() {
                documents.push(Document { source_index, tool_index, name_terms: term_ids(tool.name).into() });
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
        postings.values_mut().for_each(Vec::shrink_to_fit);

        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            idf: postings.values().map(|containing| idf(containing.len(), documents.len())).collect(),
            terms_by_fuzzy_key: sort_by_fuzzy_key(postings.keys()),
            documents_by_name: sort_by_name(&sources),
            size: sources.iter().map(|source| source.catalog.json().len()).sum(),
            sources,
            documents,
            postings,
        }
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
        self.size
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

        let named = self.documents_named(&query);
        let mut hits: Vec<(f32, usize)> = Vec::new();
        for (index, word_score) in word_scores.into_iter().enumerate() {
            let similarity = similarities.get(index).copied().unwrap_or_default();
            if named.binary_search(&(index as u32)).is_ok() {
                hits.push((f32::MAX, index));
            } else if word_score > 0.0 || similarity >= MIN_SIMILARITY {
                hits.push((similarity + word_score / (best_word_score + WORD_SCORE_DAMPING), index));
            }
        }
        let best_first = |a: &(f32, usize), b: &(f32, usize)| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1));
        if hits.len() > limit {
            hits.select_nth_unstable_by(limit, best_first);
            hits.truncate(limit);
        }
        hits.sort_unstable_by(best_first);
        hits.into_iter().filter_map(|(_, index)| self.tool_of(&self.documents[index])).collect()
    }

    /// Returns the positions, in ascending order, of the documents whose tools have this name in any ASCII case.
    fn documents_named(&self, name: &str) -> &[u32] {
        let name_of = |position: &u32| {
            self.tool_of(&self.documents[*position as usize]).map(|(_, tool)| tool.name.to_ascii_lowercase())
        };
        let wanted = Some(name.to_ascii_lowercase());
        let rest =
            &self.documents_by_name[self.documents_by_name.partition_point(|it| name_of(it) < wanted)..];
        &rest[..rest.partition_point(|it| name_of(it) == wanted)]
    }

    /// Returns each document's score for the words of `query`, which is 0 if none of them matches.
    fn word_scores(&self, query: &str) -> Vec<f32> {
        let mut scores = vec![0.0_f32; self.documents.len()];
        // In each document, only the best of one query term's expansions counts.
        let mut best_for_term = scores.clone();
        let mut match_weights = vec![0.0_f32; self.postings.len()];
        let mut seen = HashSet::new();
        for term in tokenize(query).filter(|term| seen.insert(term.clone())).take(MAX_QUERY_TERMS) {
            // A rare synonym must not outweigh the common word that was typed.
            let max_idf = self.postings.get_index_of(&term).map_or(f32::MAX, |id| self.idf[id]);
            let expansions = self.expand(&term);
            for &(id, match_weight) in &expansions {
                match_weights[id] = match_weights[id].max(match_weight);
                let weight = match_weight * self.idf[id].min(max_idf);
                for &(document, frequency) in &self.postings[id] {
                    let best = &mut best_for_term[document as usize];
                    *best = best.max(weight * frequency / (K1 + frequency));
                }
            }
            for (id, _) in expansions {
                for &(document, _) in &self.postings[id] {
                    scores[document as usize] += std::mem::take(&mut best_for_term[document as usize]);
                }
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
        let synonyms = terms::synonyms(term).filter_map(|synonym| self.postings.get_index_of(synonym));
        let mut matches: Vec<_> = synonyms.map(|id| (id, INEXACT_MATCH_WEIGHT)).collect();
        match self.postings.get_index_of(term) {
            Some(id) => matches.push((id, 1.0)),
            None => matches.extend(self.fuzzy_matches(term).into_iter().map(|id| (id, INEXACT_MATCH_WEIGHT))),
        }
        matches
    }

    /// Returns the first terms of the index that the user may have meant by `typed`.
    fn fuzzy_matches(&self, typed: &str) -> Vec<TermId> {
        let Some(&key) = terms::fuzzy_keys(typed).first() else { return Vec::new() };
        let start = self.terms_by_fuzzy_key.partition_point(|(other, _)| *other < key);
        let candidates = self.terms_by_fuzzy_key[start..].iter().take_while(|(other, _)| *other == key);
        let is_meant = |id: &TermId| {
            self.postings.get_index(*id).is_some_and(|(known, _)| terms::is_fuzzy_match(typed, known))
        };
        candidates.map(|(_, id)| *id as TermId).filter(is_meant).take(MAX_FUZZY_MATCHES).collect()
    }

    /// Returns how much of the tool's name the query matches, from 0 to 1. This ranks `write_file` above
    /// `write_file_metadata` for "write a file".
    fn name_coverage(&self, document: &Document, match_weights: &[f32]) -> f32 {
        let mut covered = 0.0;
        // The total starts above zero because a name may have no terms.
        let mut total = f32::MIN_POSITIVE;
        for &term in &document.name_terms {
            covered += self.idf[term] * match_weights[term];
            total += self.idf[term];
        }
        covered / total
    }

    /// Returns the document's tool and the name of its server.
    fn tool_of(&self, document: &Document) -> Option<(&str, Tool<'_>)> {
        let source = &self.sources[document.source_index];
        Some((&source.server, source.catalog.nth(document.tool_index)?))
    }
}

fn idf(documents_with_term: usize, all_documents: usize) -> f32 {
    let (containing, total) = (documents_with_term as f32, all_documents as f32);
    ((total - containing + 0.5) / (containing + 0.5)).ln_1p()
}

fn sort_by_fuzzy_key<'a>(indexed_terms: impl Iterator<Item = &'a String>) -> Vec<(char, u32)> {
    let mut filed = Vec::new();
    for (id, term) in (0..).zip(indexed_terms) {
        filed.extend(terms::fuzzy_keys(term).into_iter().map(|key| (key, id)));
    }
    filed.sort_unstable();
    filed.dedup();
    filed.shrink_to_fit();
    filed
}

fn sort_by_name(sources: &[Source]) -> Vec<u32> {
    let names = sources.iter().flat_map(|source| source.catalog.names());
    let mut named: Vec<(String, u32)> = names.map(str::to_ascii_lowercase).zip(0..).collect();
    named.sort_unstable();
    named.iter().map(|(_, position)| *position).collect()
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
    fn the_limit_keeps_the_best_matches_in_order_and_exact_names_in_any_case_lead() {
        let copies: Vec<_> = (0..30).map(|n| format!("ping_host_{n}")).collect();
        let mut tools: Vec<_> = copies.iter().map(String::as_str).collect();
        tools.extend(["ping_", "ping", "PING"]);
        assert_eq!(ranked(&tools, "Ping"), [&["ping", "PING", "ping_"], &tools[..7]].concat());
    }

    #[test]
    fn a_tool_named_by_a_stop_word_is_found_by_its_exact_name() {
        assert_eq!(ranked(&["ping", "about"], "About"), ["about"]);
    }
}

//! The helper process that runs the tokenizer. The tokenizer takes 50 MB, which the long-running daemon
//! should not keep. The helper replies to each text with its token count, as a big-endian `u64`.

use std::io::{self, BufReader, BufWriter, Write};

use crate::platform::own_process;

/// Text is counted in chunks of at most this size, because the tokenizer takes quadratic time in the length
/// of a word, and panics on a very long one.
const MAX_CHUNK_BYTES: usize = 8192;

pub fn run() -> io::Result<()> {
    own_process::set_name(c"mcp-tokens");
    own_process::leave_session();
    own_process::die_with_parent();
    own_process::lower_priority();
    let tokenizer = tiktoken_rs::o200k_base().map_err(io::Error::other)?;
    let (mut input, mut output) = (BufReader::new(io::stdin()), BufWriter::new(io::stdout()));
    while let Ok(text) = crate::util::subprocess::read_text(&mut input) {
        let count: usize = chunks(&text).map(|chunk| tokenizer.encode_ordinary(chunk).len()).sum();
        output.write_all(&(count as u64).to_be_bytes())?;
        // The daemon is woken once for all the texts that it sent together.
        if input.buffer().is_empty() {
            output.flush()?;
        }
    }
    Ok(())
}

/// Splits `text` where a letter is followed by a space, a quote or a digit. No token spans such a boundary,
/// so the chunks' counts add up exactly. Only a chunk without any such boundary is split at an arbitrary
/// place.
fn chunks(mut text: &str) -> impl Iterator<Item = &str> {
    let is_token_boundary =
        |pair: &[u8]| pair[0].is_ascii_alphabetic() && matches!(pair[1], b' ' | b'"' | b'0'..=b'9');
    std::iter::from_fn(move || {
        let end = match text.as_bytes().get(..MAX_CHUNK_BYTES) {
            Some(window) => window
                .windows(2)
                .rposition(is_token_boundary)
                .map_or(text.floor_char_boundary(MAX_CHUNK_BYTES), |at| at + 1),
            None => text.len(),
        };
        let chunk;
        (chunk, text) = text.split_at(end);
        (!chunk.is_empty()).then_some(chunk)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_add_up_to_the_whole() {
        let tokenizer = tiktoken_rs::o200k_base().unwrap();
        let count = |text: &str| tokenizer.encode_ordinary(text).len();
        let text: String =
            (0..900).map(|n| format!(r#"{{"name":"tool{n}","about":"It's 中文, no. {n}"}},"#)).collect();
        assert!(chunks(&text).count() > 3);
        assert_eq!(chunks(&text).map(count).sum::<usize>(), count(&text));
    }

    #[test]
    fn text_without_a_token_boundary_is_still_split() {
        let text = "é ".repeat(MAX_CHUNK_BYTES);
        assert!(chunks(&text).all(|chunk| chunk.len() <= MAX_CHUNK_BYTES));
        assert_eq!(chunks(&text).collect::<String>(), text);
    }
}

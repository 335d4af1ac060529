//! Joins a stranger's text with the user's into one string of the config, in which only the user's is expanded.

use crate::config::template::{self, Segment};

#[derive(Default)]
pub struct MixedText {
    /// The string so far, but for `pending`.
    joined: String,
    /// The literal text at the end. It is escaped as a whole, since two harmless pieces can make up a placeholder.
    pending: String,
    templates: Vec<String>,
}

impl MixedText {
    pub fn literal(text: &str) -> Self {
        Self { pending: text.to_owned(), ..Self::default() }
    }

    pub fn template(template: &str) -> Self {
        let mut text = Self::default();
        text.push_template(template);
        text
    }

    /// Appends text that stands for itself.
    pub fn push_literal(&mut self, text: &str) {
        self.pending += text;
    }

    /// Appends text whose placeholders are meant to be expanded.
    pub fn push_template(&mut self, template: &str) {
        self.flush();
        self.joined += template;
        self.templates.push(template.to_owned());
    }

    /// Returns the string, or `None` if its placeholders would not be exactly those of the templates. That happens
    /// with `{env:…}` and `{file:…}`, which have no escape.
    pub fn finish(mut self) -> Option<String> {
        self.flush();
        let meant = self.templates.iter().flat_map(|template| placeholders(template));
        placeholders(&self.joined).eq(meant).then(|| self.joined.clone())
    }

    fn flush(&mut self) {
        self.joined += &std::mem::take(&mut self.pending).replace("${", "$${");
    }
}

/// A leading `~` does not count. It only names the home folder, as a default such as `~/data` means to.
fn placeholders(text: &str) -> impl Iterator<Item = Segment<'_>> {
    template::segments(text)
        .into_iter()
        .filter(|segment| !matches!(segment, Segment::Text(_) | Segment::Home))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn as_literal(text: &str) -> Option<String> {
        let literal = |segment| if let Segment::Text(text) = segment { Some(text) } else { None };
        template::segments(text).into_iter().map(literal).collect()
    }

    #[test]
    fn literal_pieces_stay_literal_or_are_refused() {
        let pieces = ["$", "{", "}", "${", "$$", "cmd:id", "env:", "file:", "A", "userHome"];
        let mut random = fastrand::Rng::with_seed(7);
        let mut accepted = 0;
        for _ in 0..20_000 {
            let chosen: Vec<_> =
                (0..random.usize(1..7)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let mut text = MixedText::default();
            chosen.iter().for_each(|piece| text.push_literal(piece));
            if let Some(written) = text.finish() {
                assert!(as_literal(&written).is_some(), "{chosen:?} gave {written}");
                accepted += 1;
            }
        }
        assert!(accepted > 19_000, "{accepted}");
        let written = MixedText::literal("a ${cmd:id} $${B}").finish().unwrap();
        assert_eq!(as_literal(&written).unwrap(), "a ${cmd:id} $${B}");
    }

    #[test]
    fn literal_text_cannot_change_the_users_placeholder() {
        let around = |before: &str, after: &str| {
            let mut text = MixedText::literal(before);
            text.push_template("${TOKEN}");
            text.push_literal(after);
            text.finish()
        };
        assert_eq!(around("Bearer ", "").as_deref(), Some("Bearer ${TOKEN}"));
        assert_eq!(around("{file:/home/", "}"), None);
        assert_eq!(around("$", ""), None);
    }
}

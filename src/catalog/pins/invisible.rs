//! Finds the characters that a model reads and a person cannot see, and those that reorder the text around them.

use std::collections::BTreeSet;

use crate::util::json::{self, JsonText};

/// Whether `character` is a control, a separator of lines, or one of Unicode's default-ignorable code points, which
/// include the direction marks and the tag characters.
fn is_invisible(character: char) -> bool {
    let is_ignorable = matches!(
        u32::from(character),
        0xAD | 0x34F
            | 0x61C
            | 0x115F..=0x1160
            | 0x17B4..=0x17B5
            | 0x180B..=0x180F
            | 0x200B..=0x200F
            | 0x2028..=0x202E
            | 0x2060..=0x206F
            | 0x3164
            | 0xFE00..=0xFE0F
            | 0xFEFF
            | 0xFFA0
            | 0xFFF0..=0xFFFB
            | 0x1BCA0..=0x1BCA3
            | 0x1D173..=0x1D17A
            | 0xE0000..=0xE0FFF
    );
    is_ignorable || (character.is_control() && !matches!(character, '\n' | '\t'))
}

/// Writes a character as `U+200B`.
pub fn code_point(character: char) -> String {
    format!("U+{:04X}", u32::from(character))
}

/// Writes each invisible character of `text` as `<U+200B>`.
pub fn reveal(text: &str) -> String {
    let mut revealed = String::with_capacity(text.len());
    for character in text.chars() {
        if is_invisible(character) {
            revealed.extend(["<", &code_point(character), ">"]);
        } else {
            revealed.push(character);
        }
    }
    revealed
}

/// Returns the invisible characters in the keys and strings of a definition. Two ordinary uses do not count: the
/// carriage return of a Windows line break, and the one selector that makes a symbol an emoji.
pub fn find(definition: &JsonText) -> BTreeSet<char> {
    let mut found = BTreeSet::new();
    for text in json::tokens(definition.as_str()).filter_map(|token| token.unquoted()) {
        let mut previous = ' ';
        for character in text.replace("\r\n", "\n").chars() {
            let selects_emoji = character == '\u{FE0F}' && !previous.is_ascii() && !is_invisible(previous);
            if is_invisible(character) && !selects_emoji {
                found.insert(character);
            }
            previous = character;
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn invisible_characters_are_found_in_keys_and_escapes() {
        let definition = JsonText::trusted("{\"a\u{200B}\":[\"\\u202e\\u001b\",\"\u{E0041}\"]}".to_owned());
        assert_eq!(find(&definition), ['\u{1B}', '\u{200B}', '\u{202E}', '\u{E0041}'].into());
        assert_eq!(reveal("é\u{202E}b\u{E0041}"), "é<U+202E>b<U+E0041>");
    }

    #[test]
    fn an_emoji_and_a_line_break_are_ordinary_but_a_run_of_selectors_is_not() {
        assert!(find(&JsonText::of(&"\u{26A0}\u{FE0F} Careful.\r\n\tIndented")).is_empty());
        assert_eq!(find(&JsonText::of(&"\u{26A0}\u{FE0F}\u{FE0F}\r")), ['\r', '\u{FE0F}'].into());
    }
}

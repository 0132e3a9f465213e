//! Text that other people wrote: how it is decoded, and how it is shown without harm.

use std::{
    borrow::Cow,
    fmt::{self, Display, Write},
};

/// What makes a spreadsheet evaluate a cell, with the full-width forms that some accept.
pub(crate) const FORMULA_MARKS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

/// What spreadsheets put between cells.
pub(crate) const CSV_DELIMITERS: [u8; 4] = *b",;\t|";

/// Decodes UTF-8, or what a byte order mark announces. An error names the first damaged line.
pub(crate) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, String> {
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    if is_damaged {
        let intact = text.split(char::REPLACEMENT_CHARACTER).next();
        let line = 1 + intact.unwrap_or_default().matches('\n').count();
        return Err(format!(
            "line {line} is not UTF-8 text; save the file as UTF-8"
        ));
    }
    Ok(text)
}

/// Characters that move the cursor, hide text or turn it round.
fn is_hostile(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Shows somebody else's text on one line of a terminal, as nothing but text.
pub(crate) struct Escaped<'a>(pub &'a str);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for c in self.0.chars() {
            if is_hostile(c) {
                c.escape_default().fmt(f)?;
            } else {
                f.write_char(c)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_memo_cannot_drive_the_terminal_or_start_a_line() {
        let shown = Escaped("Zoë\u{1b}[2J\r\npaid\u{202e}").to_string();
        assert_eq!(shown, r"Zoë\u{1b}[2J\r\npaid\u{202e}");
    }
}

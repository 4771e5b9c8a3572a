//! Fitting a message into the room that a condition, an Event or a log line has for it.

use std::borrow::Cow;

const GAP: &str = " … ";

/// `text` in at most `limit` bytes. The middle goes, since a message begins with its subject and
/// ends with its cause.
pub fn shorten(text: &str, limit: usize) -> Cow<'_, str> {
    if text.len() <= limit {
        return text.into();
    }
    let Some(room) = limit.checked_sub(GAP.len()) else {
        return text[..text.floor_char_boundary(limit)].into();
    };
    let head = &text[..text.floor_char_boundary(room / 2)];
    let tail = &text[text.ceil_char_boundary(text.len() - (room - head.len()))..];
    format!("{head}{GAP}{tail}").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_subject_and_the_cause_survive_every_cut() {
        let text = format!("Job a: {}: field is immutable", "é".repeat(300));
        for limit in 0..700 {
            let short = shorten(&text, limit);
            assert!(short.len() <= limit, "{limit}");
            if limit >= 50 {
                assert!(short.starts_with("Job a: ") && short.ends_with("field is immutable"));
            }
        }
        assert_eq!(shorten(&text, text.len()), text);
    }
}

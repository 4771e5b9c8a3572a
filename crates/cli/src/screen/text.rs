//! Text made fit to show.

use std::fmt::Write;

use jiff::Timestamp;
use serde_json::Value;

/// Whether a terminal would act on it: controls, and the marks that reorder a line.
fn is_active(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One line that a terminal shows and does not act on.
pub fn clean(text: &str) -> String {
    let inert = |c| match c {
        '\n' | '\r' | '\t' => ' ',
        c if is_active(c) => '\u{fffd}',
        c => c,
    };
    text.chars().map(inert).collect()
}

/// The same for a program's output, which keeps its lines and its tabs, and loses its colours.
pub fn lines(text: &str) -> String {
    let inert = |c| {
        if is_active(c) && c != '\n' && c != '\t' {
            '\u{fffd}'
        } else {
            c
        }
    };
    let plain = console::strip_ansi_codes(text);
    plain.chars().filter(|c| *c != '\r').map(inert).collect()
}

/// JSON with the same meaning, which a terminal does not act on.
pub fn json(value: &Value) -> String {
    let mut out = String::new();
    for c in format!("{value:#}\n").chars() {
        if is_active(c) && c != '\n' {
            let _ = write!(out, "\\u{:04x}", u32::from(c));
        } else {
            out.push(c);
        }
    }
    out
}

/// The first sentence, cut to `limit` characters.
pub fn summary(text: &str, limit: usize) -> String {
    let paragraph = text
        .trim()
        .lines()
        .take_while(|line| !line.trim().is_empty());
    let paragraph = paragraph
        .flat_map(str::split_whitespace)
        .collect::<Vec<_>>()
        .join(" ");
    let ends = |(at, _): &(usize, &str)| paragraph[at + 2..].starts_with(char::is_uppercase);
    let end = paragraph
        .match_indices(". ")
        .find(ends)
        .map_or(paragraph.len(), |(at, _)| at + 1);
    if paragraph[..end].chars().count() <= limit {
        return paragraph[..end].to_owned();
    }
    paragraph
        .chars()
        .take(limit.saturating_sub(1))
        .chain(['…'])
        .collect()
}

/// As in `1 copy` and `2 copies`.
pub fn count<N: TryInto<u64>>(n: N, noun: &str) -> String {
    match (n.try_into().unwrap_or(0), noun.strip_suffix('y')) {
        (1, _) => format!("1 {noun}"),
        (n, Some(stem)) => format!("{n} {stem}ies"),
        (n, None) => format!("{n} {noun}s"),
    }
}

/// The first `limit` names, and how many of `total` that leaves out.
pub fn some_of<N: TryInto<usize>>(names: &[String], limit: usize, total: N) -> String {
    let shown = &names[..limit.min(names.len())];
    match total.try_into().unwrap_or(0).saturating_sub(shown.len()) {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// As in `90s`, `5m`, `3h` and `12d`.
pub fn span(seconds: i64) -> String {
    match seconds.max(0) {
        s @ ..120 => format!("{s}s"),
        s @ (..3600 | 3601..7200) => format!("{}m", s / 60),
        s @ ..172_800 => format!("{}h", s / 3600),
        s => format!("{}d", s / 86_400),
    }
}

pub fn age(since: Timestamp) -> String {
    span(Timestamp::now().as_second() - since.as_second())
}

pub fn time(at: Timestamp) -> String {
    at.strftime("%F %R UTC").to_string()
}

/// How long the copy of a deleted object stays.
pub fn kept(deleted: &kbind_api::core::DeletedObject) -> String {
    match &deleted.until {
        Some(until) => format!("until {}", time(until.0)),
        None => "for as long as `kbind instances` says".to_owned(),
    }
}

/// `namespace/name`, or the name alone.
pub fn qualified(namespace: Option<&str>, name: &str) -> String {
    namespace.map_or_else(
        || name.to_owned(),
        |namespace| format!("{namespace}/{name}"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "a\u{1b}]0;x\u{7}\u{9b}2J\u{202e}\u{7f}\r\nb";

    #[test]
    fn a_clean_line_has_nothing_that_a_terminal_acts_on() {
        assert_eq!(clean(HOSTILE), "a�]0;x��2J��  b");
        assert_eq!(clean("größe 数据库"), "größe 数据库");
    }

    #[test]
    fn printed_json_is_inert_and_reads_back_the_same() {
        let printed = json(&HOSTILE.into());
        assert!(!printed.trim_end().contains(is_active), "{printed:?}");
        assert_eq!(serde_json::from_str::<String>(&printed).unwrap(), HOSTILE);
    }

    #[test]
    fn a_summary_is_the_first_sentence() {
        assert_eq!(
            summary("A size,\r\ne.g. large. More.", 40),
            "A size, e.g. large."
        );
        assert_eq!(summary("Title\n\nBody", 40), "Title");
        assert_eq!(summary("éééééé", 4), "ééé…");
    }
}

//! Other people's text, made fit for a page or a shell.

use std::{collections::HashSet, sync::LazyLock};

use jiff::Timestamp;
use kbind_api::catalog::Limits;
use pulldown_cmark::{Event, HeadingLevel, Options, Parser, Tag, TagEnd};
use url::Url;

const MAX_MARKDOWN: usize = 64 << 10;

static SANITISER: LazyLock<ammonia::Builder<'static>> = LazyLock::new(|| {
    let mut builder = ammonia::Builder::default();
    builder
        .url_schemes(HashSet::from(["http", "https"]))
        .url_relative(ammonia::UrlRelative::Deny)
        .rm_tags(["img"]);
    builder
});

fn parse(markdown: &str) -> Parser<'_> {
    Parser::new_ext(
        &markdown[..markdown.floor_char_boundary(MAX_MARKDOWN)],
        Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH,
    )
}

/// Safe HTML. HTML in the source stays text, and an image becomes its description.
pub fn markdown(source: &str) -> String {
    let below_ours = |level: HeadingLevel| level.max(HeadingLevel::H3);
    let events = parse(source).filter_map(|event| match event {
        Event::Html(text) | Event::InlineHtml(text) => Some(Event::Text(text)),
        Event::Start(Tag::HtmlBlock) => Some(Event::Start(Tag::Paragraph)),
        Event::End(TagEnd::HtmlBlock) => Some(Event::End(TagEnd::Paragraph)),
        Event::Start(Tag::Image { .. }) | Event::End(TagEnd::Image) => None,
        Event::Start(Tag::Heading { level, .. }) => Some(Event::Start(Tag::Heading {
            level: below_ours(level),
            id: None,
            classes: Vec::new(),
            attrs: Vec::new(),
        })),
        Event::End(TagEnd::Heading(level)) => Some(Event::End(TagEnd::Heading(below_ours(level)))),
        other => Some(other),
    });
    let mut html = String::new();
    pulldown_cmark::html::push_html(&mut html, events);
    SANITISER.clean(&html).to_string()
}

/// The first paragraph of Markdown, as plain text.
pub fn summary(source: &str) -> String {
    let paragraph = parse(source).skip_while(|event| *event != Event::Start(Tag::Paragraph));
    let mut text = String::new();
    for event in paragraph.take_while(|event| *event != Event::End(TagEnd::Paragraph)) {
        match event {
            Event::Text(part) | Event::Code(part) | Event::InlineHtml(part) => text.push_str(&part),
            Event::SoftBreak | Event::HardBreak => text.push(' '),
            _ => {}
        }
    }
    shorten(&text, 240)
}

/// One line of at most about `limit` bytes, cut after a sentence if there is one.
pub fn shorten(text: &str, limit: usize) -> String {
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    if line.len() <= limit {
        return line;
    }
    let head = &line[..line.floor_char_boundary(limit)];
    match head.rfind(". ") {
        Some(end) if end > limit / 4 => head[..=end].to_owned(),
        _ => format!(
            "{}…",
            head.rsplit_once(' ').map_or(head, |(words, _)| words)
        ),
    }
}

/// Plain text cut into runs, each with the mark that was around it: a backtick, `**` or none.
pub fn runs(mut text: &str) -> Vec<(&'static str, &str)> {
    let mut runs = Vec::new();
    loop {
        let marked = ["`", "**"].into_iter().filter_map(|mark| {
            let (before, rest) = text.split_once(mark)?;
            let (inside, after) = rest.split_once(mark)?;
            Some((mark, before, inside, after))
        });
        let Some((mark, before, inside, after)) = marked.min_by_key(|(_, before, ..)| before.len())
        else {
            runs.push(("", text));
            return runs;
        };
        runs.extend([("", before), (mark, inside)]);
        text = after;
    }
}

/// An error message as a sentence.
pub fn sentence(message: &str) -> String {
    let mut letters = message.trim_end_matches('.').chars();
    let first = letters.next().into_iter().flat_map(char::to_uppercase);
    first.chain(letters).chain(['.']).collect()
}

/// The URL, if it is http or https.
pub fn link(url: &str) -> Option<String> {
    Url::parse(url)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .map(String::from)
}

/// The URL, if the policy lets the page load it as an image.
pub fn image(url: &str, hosts: &[String]) -> Option<String> {
    let url = Url::parse(url).ok()?;
    let allowed = match url.scheme() {
        "data" => url.path().starts_with("image/"),
        "https" => {
            url.port().is_none()
                && hosts.iter().any(|host| {
                    url.host_str()
                        .is_some_and(|ours| ours.eq_ignore_ascii_case(host))
                })
        }
        _ => false,
    };
    allowed.then(|| url.into())
}

/// One word for a POSIX shell.
pub fn shell(word: &str) -> String {
    if !word.is_empty()
        && word
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_./:@".contains(c))
    {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// As in `3 instances`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Each limit that is set, as in `Up to 20 namespaces`.
pub fn limits(limits: Limits) -> Vec<String> {
    let limits = [
        (limits.namespaces, "namespace", ""),
        (limits.objects_per_namespace, "object", " in each namespace"),
    ];
    let set = limits.into_iter();
    set.filter_map(|(limit, noun, place)| {
        Some(format!("Up to {}{place}", count(limit? as usize, noun)))
    })
    .collect()
}

/// As in `5 minutes`.
pub fn span(seconds: u64) -> String {
    let (unit, size) = [("day", 86_400), ("hour", 3600), ("minute", 60)]
        .into_iter()
        .find(|(_, size)| seconds >= *size)
        .unwrap_or(("second", 1));
    count(usize::try_from(seconds / size).unwrap_or(usize::MAX), unit)
}

pub fn ago(time: Timestamp) -> String {
    match u64::try_from(Timestamp::now().duration_since(time).as_secs()) {
        Ok(seconds @ 5..) => format!("{} ago", span(seconds)),
        _ => "just now".to_owned(),
    }
}

/// Whether `haystack` has every word of `query`, whatever the case.
pub fn matches(haystack: &str, query: &str) -> bool {
    let haystack = haystack.to_lowercase();
    query
        .to_lowercase()
        .split_whitespace()
        .all(|word| haystack.contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markdown_keeps_formatting_and_web_links_and_nothing_that_runs_or_loads() {
        let html = markdown(
            "# T\n**b** [ok](https://a.test/) [x](javascript:alert(1)) [r](/api/auth/logout) ![alt](https://a.test/i.png) <script>1</script>",
        );
        assert_eq!(
            html,
            "<h3>T</h3>\n<p><strong>b</strong> <a href=\"https://a.test/\" rel=\"noopener noreferrer\">ok</a> <a rel=\"noopener noreferrer\">x</a> <a rel=\"noopener noreferrer\">r</a> alt &lt;script&gt;1&lt;/script&gt;</p>\n"
        );
    }

    #[test]
    fn only_a_mark_that_is_closed_makes_a_run() {
        assert_eq!(
            runs("**a** `**` b ` *.c"),
            [
                ("", ""),
                ("**", "a"),
                ("", " "),
                ("`", "**"),
                ("", " b ` *.c")
            ]
        );
    }

    #[test]
    fn an_image_is_inline_or_from_a_listed_host() {
        let allowed = |url| image(url, &["cdn.test".to_owned()]).is_some();
        assert!(allowed("data:image/png;base64,AA") && allowed("https://cdn.test/a.png"));
        for url in [
            "javascript:alert(1)",
            "data:text/html,x",
            "https://other.test/a",
            "http://cdn.test/a",
            "/a.png",
        ] {
            assert!(!allowed(url), "{url}");
        }
    }

    #[test]
    fn a_shell_reads_back_exactly_the_word() {
        for word in [
            "team-a",
            "Data Platform",
            "it's $(true) `true` \\ \"",
            "",
            "*",
        ] {
            let script = format!("printf %s {}", shell(word));
            let echoed = std::process::Command::new("sh")
                .args(["-c", &script])
                .output()
                .unwrap();
            assert_eq!(String::from_utf8_lossy(&echoed.stdout), word);
        }
    }
}

//! URLs as Kubernetes reads them: an absolute URL or path, taken apart and not normalized. The
//! `url` crate reads them as browsers do, which drops a default port and resolves `..`.

use std::net::Ipv6Addr;

use percent_encoding::{percent_decode_str, percent_encode_byte};

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Url {
    pub scheme: String,
    /// What follows the scheme, if that is no path, as in `mailto:a@b`.
    opaque: String,
    user: Option<String>,
    pub host: String,
    pub path: String,
    pub query: Option<String>,
    fragment: String,
}

/// Here a `#` is a character like any other, as it is in a request.
pub fn is_url(text: &str) -> bool {
    !text.contains(|c: char| c.is_ascii_control()) && Url::split(text, true).is_some()
}

pub fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// Whether two hex digits follow each `%`.
pub fn is_escaped(text: &str) -> bool {
    let is_code = |code: &str| code.bytes().all(|digit| digit.is_ascii_hexdigit());
    let mut codes = text.split('%').skip(1);
    codes.all(|rest| rest.get(..2).is_some_and(is_code))
}

fn is_among(byte: u8, signs: &str) -> bool {
    byte.is_ascii_alphanumeric() || signs.as_bytes().contains(&byte)
}

pub fn split_port(host: &str) -> (&str, &str) {
    let parts = host.rsplit_once(':');
    let parts = parts.filter(|(_, port)| port.bytes().all(|digit| digit.is_ascii_digit()));
    parts.unwrap_or((host, ""))
}

fn is_host(host: &str) -> bool {
    let (name, _) = split_port(host);
    let plain = if let Some(inner) = name.strip_prefix('[') {
        let inner = inner.strip_suffix(']').unwrap_or_default();
        let (address, zone) = inner.split_once("%25").unwrap_or((inner, "none"));
        (address.parse::<Ipv6Addr>().is_ok() && !zone.is_empty()).then_some("")
    } else {
        (name != host || !host.contains(':')).then_some(name)
    };
    // Only what is not ASCII may be escaped, and the percent sign.
    let may_be_escaped = |rest: &str| rest.starts_with("25") || rest >= "8";
    plain.is_some_and(|plain| plain.split('%').skip(1).all(may_be_escaped))
        && is_escaped(host)
        && (host.bytes()).all(|b| !b.is_ascii() || is_among(b, "-_.~!$&'()*+,;=:[]<>\"%"))
}

/// The path as it is written if that is a valid way, or else escaped anew.
fn escaped_path(path: &str) -> String {
    if path.bytes().all(|b| is_among(b, "-_.~!$&'()*+,;=:@[]%/")) {
        return path.to_owned();
    }
    let mut escaped = String::new();
    for byte in percent_decode_str(path) {
        if is_among(byte, "-_.~$&+,/:;=@") {
            escaped.push(byte.into());
        } else {
            escaped.push_str(percent_encode_byte(byte));
        }
    }
    escaped
}

impl Url {
    pub fn parse(text: &str) -> Option<Self> {
        let (rest, fragment) = text.split_once('#').unwrap_or((text, ""));
        let url = Self::split(rest, false).filter(|_| is_url(text) && is_escaped(fragment))?;
        Some(Self {
            fragment: fragment.to_owned(),
            ..url
        })
    }

    /// In a request, `//a/b` is a path.
    fn split(text: &str, is_request: bool) -> Option<Self> {
        let is_scheme = |name: &str| {
            name.starts_with(|c: char| c.is_ascii_alphabetic())
                && name.bytes().all(|byte| is_among(byte, "+-."))
        };
        let parts = text.split_once(':').filter(|(name, _)| is_scheme(name));
        let (scheme, rest) = parts.unwrap_or(("", text));
        let parts = rest.split_once('?');
        let mut rest = parts.map_or(rest, |(rest, _)| rest);
        let mut url = Self {
            scheme: scheme.to_ascii_lowercase(),
            query: parts.map(|(_, query)| query.to_owned()),
            ..Self::default()
        };
        if !rest.starts_with('/') && text != "*" {
            rest.clone_into(&mut url.opaque);
            return (!scheme.is_empty()).then_some(url);
        }
        let has_host = !scheme.is_empty() || !(is_request || rest.starts_with("///"));
        if let Some(after) = rest.strip_prefix("//").filter(|_| has_host) {
            let (authority, path) = after.split_at(after.find('/').unwrap_or(after.len()));
            let parts = authority.rsplit_once('@');
            let (user, host) = parts.unwrap_or(("", authority));
            let is_user = user.bytes().all(|b| is_among(b, "-._:~!$&'()*+,;=%@"));
            if !(is_user && is_escaped(user) && is_host(host)) {
                return None;
            }
            (url.user, url.host, rest) = (parts.map(|_| decode(user)), decode(host), path);
        }
        url.path = escaped_path(rest);
        is_escaped(rest).then_some(url)
    }

    pub fn size(&self) -> usize {
        let parts = [&self.scheme, &self.opaque, &self.host, &self.path];
        let parts = parts.into_iter().chain(&self.user).chain(&self.query);
        parts.map(String::len).sum::<usize>() + self.fragment.len()
    }
}

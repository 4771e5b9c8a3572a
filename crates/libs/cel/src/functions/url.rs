//! The functions on URLs.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Answer, Budget, Refusal, VALUE, Value as V};
use crate::value::url::{Url, decode, is_escaped, is_url, split_port};

pub const NAMES: &str = "url isURL getScheme getHost getHostname getPort getEscapedPath getQuery";

pub fn call(name: &str, operands: &[V], budget: &mut Budget) -> Answer {
    budget.steps(operands.iter().map(V::text_size).sum::<usize>() / 4)?;
    Ok(match (name, operands) {
        ("isURL", [V::String(text)]) => V::Bool(is_url(text)),
        ("url", [V::String(text)]) => {
            let url = Url::parse(text).ok_or(Refusal::Because("it is not an absolute URL"))?;
            budget.spend(8 * VALUE + url.size())?;
            V::Url(Arc::new(url))
        }
        ("getScheme", [V::Url(url)]) => budget.text(&url.scheme)?,
        ("getHost", [V::Url(url)]) => budget.text(&url.host)?,
        ("getHostname", [V::Url(url)]) => {
            let (name, _) = split_port(&url.host);
            let bare = name.strip_prefix('[').and_then(|n| n.strip_suffix(']'));
            budget.text(bare.unwrap_or(name))?
        }
        ("getPort", [V::Url(url)]) => budget.text(split_port(&url.host).1)?,
        ("getEscapedPath", [V::Url(url)]) => budget.text(&url.path)?,
        ("getQuery", [V::Url(url)]) => {
            let mut all = BTreeMap::<_, Vec<_>>::new();
            let pairs = url.query.iter().flat_map(|query| query.split('&'));
            for pair in pairs.filter(|p| !p.is_empty() && !p.contains(';') && is_escaped(p)) {
                budget.spend(4 * VALUE)?;
                let pair = pair.replace('+', " ");
                let (key, value) = pair.split_once('=').unwrap_or((&pair, ""));
                let value = budget.text(&decode(value))?;
                all.entry(decode(key)).or_default().push(value);
            }
            let mut entries = Vec::new();
            for (key, values) in all {
                entries.push((budget.text(&key)?, budget.list(values)?));
            }
            budget.map(entries)?
        }
        _ => return Err(Refusal::Types),
    })
}

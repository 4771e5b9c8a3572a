//! Semantic versions.

use std::sync::Arc;

use semver::Version;

use super::{Answer, Budget, Refusal, VALUE, Value as V, comparison};

pub const NAMES: &str = "semver isSemver major minor patch compareTo isLessThan isGreaterThan";

pub fn call(name: &str, operands: &[V], budget: &mut Budget) -> Answer {
    let parsed = match (name, operands) {
        ("semver" | "isSemver", [V::String(text)] | [V::String(text), V::Bool(false)]) => {
            Version::parse(text)
        }
        ("semver" | "isSemver", [V::String(text), V::Bool(true)]) => {
            Version::parse(&normalize(text))
        }
        ("major", [V::Semver(version)]) => return Ok(V::Int(version.major.cast_signed())),
        ("minor", [V::Semver(version)]) => return Ok(V::Int(version.minor.cast_signed())),
        ("patch", [V::Semver(version)]) => return Ok(V::Int(version.patch.cast_signed())),
        (_, [V::Semver(a), V::Semver(b)]) => return comparison(name, a.cmp_precedence(b)),
        _ => return Err(Refusal::Types),
    };
    if name == "isSemver" {
        return Ok(V::Bool(parsed.is_ok()));
    }
    budget.spend(2 * VALUE + operands[0].text_size())?;
    let version = parsed.or(Err(Refusal::Because("it is not a version such as 1.2.3")))?;
    Ok(V::Semver(Arc::new(version)))
}

/// `v01.2` as `1.2.0`.
fn normalize(text: &str) -> String {
    let parts = text.strip_prefix('v').unwrap_or(text).splitn(3, '.');
    let parts = parts.map(|part| match part.trim_start_matches('0') {
        _ if part.len() < 2 => part.to_owned(),
        rest if rest.starts_with(|c: char| c.is_ascii_digit()) => rest.to_owned(),
        rest => format!("0{rest}"),
    });
    let mut parts: Vec<_> = parts.collect();
    parts.resize(3, "0".to_owned());
    parts.join(".")
}

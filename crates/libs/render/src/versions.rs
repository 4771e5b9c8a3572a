//! Choosing a version by Carvel's constraints.
//!
//! They differ from Cargo's and npm's: a bare version is exact, there is no `^` or `~`, and build
//! metadata takes part in the order.

use std::cmp::Ordering;

use kbind_api::packages::VersionSelection;
pub use semver::Version;

use crate::{Error, Result};

/// Alternatives, each of which is a list of tests that must all hold.
pub struct Constraints(Vec<Vec<Test>>);

struct Test {
    /// The ways in which a version may compare with the bound.
    allowed: &'static [Ordering],
    bound: Version,
    /// With a wildcard, how many of the bound's numbers count.
    precision: Option<usize>,
}

/// A version, which may begin with `v` as tags do.
pub fn parse(text: &str) -> Option<Version> {
    Version::parse(text.strip_prefix('v').unwrap_or(text)).ok()
}

impl Constraints {
    /// No text allows every version.
    pub fn parse(text: &str) -> Result<Self> {
        let invalid = || {
            Error(format!(
                "{text:?} is not a constraint such as 1.2.3, 1.x or >=1.2.0 <2.0.0; there is no ^ or ~"
            ))
        };
        let mut alternatives = Vec::new();
        for alternative in text.split("||") {
            let (mut tests, mut rest) = (Vec::new(), alternative.trim());
            while !rest.is_empty() {
                let operand = rest.trim_start_matches(['<', '>', '=', '!']);
                let operator = &rest[..rest.len() - operand.len()];
                let operand = operand.trim_start();
                let (word, after) = operand
                    .split_once(char::is_whitespace)
                    .unwrap_or((operand, ""));
                tests.push(Test::parse(operator, word).ok_or_else(invalid)?);
                rest = after.trim_start();
            }
            if tests.is_empty() && !text.trim().is_empty() {
                return Err(invalid());
            }
            alternatives.push(tests);
        }
        Ok(Self(alternatives))
    }

    pub fn allow(&self, version: &Version) -> bool {
        self.0
            .iter()
            .any(|tests| tests.iter().all(|test| test.holds(version)))
    }
}

impl Test {
    fn parse(operator: &str, word: &str) -> Option<Self> {
        use Ordering::{Equal, Greater, Less};
        let allowed: &[_] = match operator {
            "" | "=" | "==" => &[Equal],
            "!" | "!=" => &[Less, Greater],
            "<" => &[Less],
            "<=" => &[Less, Equal],
            ">" => &[Greater],
            ">=" => &[Greater, Equal],
            _ => return None,
        };
        if let Some(bound) = parse(word) {
            return Some(Self {
                allowed,
                bound,
                precision: None,
            });
        }
        let numbers = word.strip_suffix(".x")?;
        let numbers = numbers.strip_suffix(".x").unwrap_or(numbers);
        let precision = numbers.split('.').count();
        let bound = parse(&format!(
            "{numbers}{}",
            if precision == 1 { ".0.0" } else { ".0" }
        ))?;
        Some(Self {
            allowed,
            bound,
            precision: Some(precision),
        })
    }

    fn holds(&self, version: &Version) -> bool {
        let numbers = |version: &Version| [version.major, version.minor];
        let order = match self.precision {
            Some(count) => numbers(version)[..count].cmp(&numbers(&self.bound)[..count]),
            None => version.cmp(&self.bound),
        };
        self.allowed.contains(&order)
    }
}

/// The candidates that `selection` allows, with the highest first.
pub fn select<T>(
    selection: &VersionSelection,
    candidates: impl IntoIterator<Item = T>,
    text: impl Fn(&T) -> &str,
) -> Result<Vec<T>> {
    let constraints = Constraints::parse(&selection.constraints)?;
    let is_exact = parse(selection.constraints.trim().trim_start_matches('=')).is_some();
    let counts = |version: &Version| match &selection.prereleases {
        _ if version.pre.is_empty() || is_exact => true,
        Some(wanted) => {
            let mut words = version.pre.split('.');
            wanted.identifiers.is_empty()
                || words.any(|word| wanted.identifiers.iter().any(|it| it == word))
        }
        None => false,
    };
    let versions = candidates
        .into_iter()
        .filter_map(|it| Some((parse(text(&it))?, it)));
    let mut allowed: Vec<_> = versions
        .filter(|(version, _)| counts(version) && constraints.allow(version))
        .collect();
    allowed.sort_by(|(a, _), (b, _)| b.cmp(a));
    Ok(allowed
        .into_iter()
        .map(|(_, candidate)| candidate)
        .collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn highest(selection: serde_json::Value) -> Option<&'static str> {
        let all =
            "1.0.0 1.2.0 1.2.0+build.2 1.2.0+build.10 v1.10.0 2.0.0 3.0.0-rc.1 3.1.0-beta.1 latest";
        let selection = serde_json::from_value(selection).unwrap();
        select(&selection, all.split(' '), |it| it)
            .unwrap()
            .first()
            .copied()
    }

    #[test]
    fn constraints_mean_what_they_do_in_carvel() {
        for (constraints, expected) in [
            ("", Some("2.0.0")),
            ("1.0.0", Some("1.0.0")),
            ("1.2.0", Some("1.2.0")),
            ("1.x", Some("v1.10.0")),
            ("1.2.x", Some("1.2.0+build.10")),
            ("<=1.2.x", Some("1.2.0+build.10")),
            (">= 1.0.0 < 1.2.0", Some("1.0.0")),
            ("<1.1.0 || >1.5.0 !2.0.0", Some("v1.10.0")),
            ("3.0.0-rc.1", Some("3.0.0-rc.1")),
            (">2.0.0", None),
        ] {
            assert_eq!(
                highest(json!({"constraints": constraints})),
                expected,
                "{constraints}"
            );
        }
        assert_eq!(highest(json!({"prereleases": {}})), Some("3.1.0-beta.1"));
        assert_eq!(
            highest(json!({"prereleases": {"identifiers": ["rc"]}})),
            Some("3.0.0-rc.1")
        );
        for bad in [
            "^1.0.0", "~1.2", "1.0", ">=", "1.0.0 ||", "=>1.0.0", "1.2.3.x",
        ] {
            assert!(Constraints::parse(bad).is_err(), "{bad}");
        }
    }
}

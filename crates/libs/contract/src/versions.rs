//! Versions and ranges as Helm reads them, which is what Pacto does too.
//!
//! A version may begin with `v`, leave out its last numbers and have leading zeros, as `2024.01.01`
//! does. The `semver` crate refuses all three, so it only gives the order here.

pub use semver::Version;
use semver::{BuildMetadata, Prerelease};

pub fn parse(text: &str) -> Option<Version> {
    Bound::parse(text)
        .filter(|bound| !bound.has_wildcard)
        .map(|bound| bound.lowest)
}

/// The tag for a version. A tag cannot hold `+`.
pub fn tag(version: &str) -> String {
    version.replace('+', "_")
}

pub fn of_tag(tag: &str) -> Option<Version> {
    parse(&tag.replace('_', "+"))
}

/// A version that may end early, and then stands for all that begin so.
struct Bound {
    lowest: Version,
    /// How many of its three numbers are given.
    given: usize,
    has_wildcard: bool,
}

impl Bound {
    fn parse(text: &str) -> Option<Self> {
        let split = |text, mark| match str::split_once(text, mark) {
            Some((_, "")) => None,
            found => Some(found.unwrap_or((text, ""))),
        };
        let (rest, build) = split(text.strip_prefix('v').unwrap_or(text), '+')?;
        let (numbers, pre) = split(rest, '-')?;
        let (mut parts, mut given, mut has_wildcard) = ([0; 3], 0, false);
        for (at, word) in numbers.split('.').enumerate() {
            let part = parts.get_mut(at)?;
            if matches!(word, "x" | "X" | "*") {
                has_wildcard = true;
            } else if !has_wildcard {
                (*part, given) = (word.parse().ok()?, at + 1);
            } else {
                word.parse::<u64>().ok()?;
            }
        }
        let mut lowest = Version::new(parts[0], parts[1], parts[2]);
        (lowest.pre, lowest.build) = (Prerelease::new(pre).ok()?, BuildMetadata::new(build).ok()?);
        Some(Self {
            lowest,
            given,
            has_wildcard,
        })
    }

    /// Whether `version` has the same first `count` numbers.
    fn shares(&self, version: &Version, count: usize) -> bool {
        numbers(version)[..count] == numbers(&self.lowest)[..count]
    }

    fn holds(&self, operator: &str, version: &Version) -> bool {
        let order = version.cmp_precedence(&self.lowest);
        let is_within = if self.given == 3 {
            order.is_eq()
        } else {
            self.shares(version, self.given)
        };
        match operator {
            "!=" => !is_within,
            ">" => order.is_gt() && !is_within,
            "<" => order.is_lt(),
            ">=" | "=>" => order.is_ge(),
            "<=" | "=<" => order.is_le() || is_within,
            "~" | "~>" => order.is_ge() && self.shares(version, self.given.min(2)),
            "^" => {
                let zeros = numbers(&self.lowest)
                    .iter()
                    .take_while(|it| **it == 0)
                    .count();
                order.is_ge() && self.shares(version, self.given.min(zeros + 1))
            }
            _ => is_within,
        }
    }
}

fn numbers(version: &Version) -> [u64; 3] {
    [version.major, version.minor, version.patch]
}

/// Alternatives, each of which is a list of operators with bounds that must all hold.
pub struct Range(Vec<Vec<(&'static str, Bound)>>);

impl Range {
    pub fn parse(text: &str) -> Result<Self, String> {
        let all = text
            .split("||")
            .map(Self::alternative)
            .collect::<Option<_>>();
        all.map(Self).ok_or_else(|| {
            format!("{text:?} is not a range such as ^1.2.0, ~1.2 or >=1.0.0 <2.0.0")
        })
    }

    fn alternative(text: &str) -> Option<Vec<(&'static str, Bound)>> {
        const OPERATORS: [&str; 12] = [
            ">=", "=>", "<=", "=<", "!=", "~>", ">", "<", "=", "~", "^", "",
        ];
        let is_gap = |c: char| c.is_whitespace() || c == ',';
        let (mut tests, mut rest) = (Vec::<(&str, Bound)>::new(), text.trim());
        while !rest.is_empty() {
            let (operator, operand) = match (rest.strip_prefix("- "), tests.last_mut()) {
                (Some(operand), Some((first @ "", _))) => {
                    *first = ">=";
                    ("<=", operand)
                }
                _ => OPERATORS
                    .iter()
                    .find_map(|it| Some((*it, rest.strip_prefix(it)?)))?,
            };
            let operand = operand.trim_start();
            let (word, after) = operand.split_once(is_gap).unwrap_or((operand, ""));
            tests.push((operator, Bound::parse(word)?));
            rest = after.trim_start_matches(is_gap);
        }
        (!tests.is_empty()).then_some(tests)
    }

    /// A prerelease fits only an alternative that names one.
    pub fn allows(&self, version: &Version) -> bool {
        self.0.iter().any(|tests| {
            (version.pre.is_empty() || tests.iter().any(|(_, bound)| !bound.lowest.pre.is_empty()))
                && tests
                    .iter()
                    .all(|(operator, bound)| bound.holds(operator, version))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_may_be_short_and_have_leading_zeros() {
        for (text, meant) in [
            ("2024.01.01", "2024.1.1"),
            ("v1.2", "1.2.0"),
            ("3-rc.1+B", "3.0.0-rc.1+B"),
        ] {
            assert_eq!(parse(text).unwrap().to_string(), meant);
        }
        for bad in [
            "",
            "not-semver",
            "1.2.3.4",
            "1.x",
            "1..2",
            "1.2.3-",
            "1.2.3+",
            " 1",
            "1.0.0-a_b",
        ] {
            assert!(parse(bad).is_none(), "{bad}");
        }
    }

    #[test]
    fn a_range_allows_what_helm_would() {
        for (range, inside, outside) in [
            ("^1.2.3", "1.2.3 1.9.0", "1.2.2 2.0.0 1.3.0-rc.1"),
            ("^0.2.3", "0.2.9", "0.3.0"),
            ("^0.0.3", "0.0.3", "0.0.4"),
            ("^0", "0.9.0", "1.0.0"),
            ("^2024.01.01", "2024.06.20", "2025.01.01"),
            ("~1.2.3", "1.2.9", "1.3.0"),
            ("~1", "1.9.0", "2.0.0"),
            ("1.2.x", "1.2.0 1.2.7", "1.3.0"),
            ("*", "0.0.1 7.0.0", "1.0.0-rc.1"),
            (">= 1.2, < 3 || 4.1.0", "1.2.0 2.9.9 4.1.0+b", "3.0.0 4.1.1"),
            (">1.2 !=1.4.x", "1.3.0 1.5.0", "1.2.9 1.4.2"),
            ("1.2 - 1.4", "1.2.0 1.4.9", "1.1.9 1.5.0"),
            (">=1.0.0-0", "1.0.0-rc.1", "0.9.0"),
        ] {
            let allows = |version| {
                Range::parse(range)
                    .unwrap()
                    .allows(&parse(version).unwrap())
            };
            assert!(
                inside.split(' ').all(allows) && !outside.split(' ').any(allows),
                "{range}"
            );
        }
        for bad in ["", "latest", ">=", "1.0.0 ||", "^^1", "1 -", "- 1"] {
            assert!(Range::parse(bad).is_err(), "{bad}");
        }
    }
}

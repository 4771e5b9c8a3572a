//! Random passwords.

use kbind_api::secretgen::PasswordSpec;

use crate::error::Error;

const MAX_LENGTH: usize = 4096;

/// How many characters are drawn from which alphabet.
pub struct Rules(Vec<(usize, Vec<char>)>);

impl Rules {
    pub fn of(spec: &PasswordSpec) -> Result<Self, Error> {
        let count = |field: &str, value: i64, least: usize| {
            let count = usize::try_from(value).ok();
            count
                .filter(|count| (least..=MAX_LENGTH).contains(count))
                .ok_or_else(|| {
                    Error::Invalid(format!(
                        "spec.{field} must be between {least} and {MAX_LENGTH}, not {value}"
                    ))
                })
        };
        let length = count("length", spec.length, 1)?;
        let symbols = count("symbols", spec.symbols, 0)?;
        // A character that is listed twice must not be twice as likely.
        let mut symbol_set: Vec<_> = spec.symbol_char_set.chars().collect();
        symbol_set.sort_unstable();
        symbol_set.dedup();
        if symbols > 0 && symbol_set.is_empty() {
            return Err(Error::Invalid(
                "spec.symbols needs a spec.symbolCharSet that is not empty".to_owned(),
            ));
        }
        let mut draws = vec![
            (symbols, symbol_set),
            (count("digits", spec.digits, 0)?, ('0'..='9').collect()),
            (
                count("uppercaseLetters", spec.uppercase_letters, 0)?,
                ('A'..='Z').collect(),
            ),
            (
                count("lowercaseLetters", spec.lowercase_letters, 0)?,
                ('a'..='z').collect(),
            ),
        ];
        let required: usize = draws.iter().map(|(count, _)| count).sum();
        let rest = length.checked_sub(required).ok_or_else(|| {
            Error::Invalid(format!(
                "symbols, digits and letters add up to {required}, more than spec.length ({length})"
            ))
        })?;
        draws.push((
            rest,
            ('0'..='z').filter(char::is_ascii_alphanumeric).collect(),
        ));
        Ok(Self(draws))
    }

    pub fn generate(&self) -> Result<String, Error> {
        let mut password = Vec::new();
        for (count, alphabet) in &self.0 {
            for _ in 0..*count {
                // Inserting each at a random place shuffles the whole evenly.
                password.insert(below(password.len() + 1)?, alphabet[below(alphabet.len())?]);
            }
        }
        Ok(password.into_iter().collect())
    }
}

/// A number under `bound`, each as likely as any other.
fn below(bound: usize) -> Result<usize, Error> {
    loop {
        let mut bytes = [0; size_of::<usize>()];
        aws_lc_rs::rand::fill(&mut bytes).map_err(Error::generate)?;
        let number = usize::from_le_bytes(bytes) & (bound.next_power_of_two() - 1);
        if number < bound {
            return Ok(number);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde_json::{Value, json};

    use super::*;

    fn rules(spec: Value) -> Result<Rules, Error> {
        Rules::of(&serde_json::from_value(spec).unwrap())
    }

    #[test]
    fn symbols_are_exact_and_the_other_counts_are_minimums() {
        let spec = json!({"length": 12, "symbols": 3, "symbolCharSet": "é€", "digits": 4, "uppercaseLetters": 2, "lowercaseLetters": 2});
        let rules = rules(spec).unwrap();
        for _ in 0..200 {
            let password = rules.generate().unwrap();
            let count = |test: fn(&char) -> bool| password.chars().filter(test).count();
            assert_eq!(count(|c| "é€".contains(*c)), 3, "{password}");
            assert_eq!(count(char::is_ascii_alphanumeric), 9, "{password}");
            assert!(count(char::is_ascii_digit) >= 4, "{password}");
            assert!(count(char::is_ascii_uppercase) >= 2, "{password}");
            assert!(count(char::is_ascii_lowercase) >= 2, "{password}");
        }
    }

    /// Each bound is more than seven standard deviations away, and a plain modulo of one byte
    /// would make eight characters a fifth more likely.
    #[test]
    fn every_character_and_every_place_is_as_likely_as_another() {
        let (long, mut seen) = (rules(json!({"length": 620})).unwrap(), BTreeMap::new());
        for character in (0..500).flat_map(|_| long.generate().unwrap().into_bytes()) {
            *seen.entry(character).or_insert(0) += 1;
        }
        assert_eq!(seen.len(), 62);
        assert!(seen.values().all(|n| (4500..5500).contains(n)), "{seen:?}");

        let short = rules(json!({"length": 4, "symbols": 1, "symbolCharSet": "!"})).unwrap();
        let mut places = [0; 4];
        for _ in 0..4000 {
            places[short.generate().unwrap().find('!').unwrap()] += 1;
        }
        assert!(places.iter().all(|n| (800..1200).contains(n)), "{places:?}");
    }

    #[test]
    fn rules_that_no_password_meets_name_their_field() {
        for (spec, words) in [
            (
                json!({"length": 0}),
                "spec.length must be between 1 and 4096",
            ),
            (json!({"length": i64::MAX}), "spec.length"),
            (json!({"digits": -1}), "spec.digits"),
            (
                json!({"length": 3, "digits": 2, "symbols": 2}),
                "add up to 4",
            ),
            (json!({"symbols": 1, "symbolCharSet": ""}), "symbolCharSet"),
        ] {
            let message = rules(spec).err().unwrap().to_string();
            assert!(message.contains(words), "{message}");
        }
    }
}

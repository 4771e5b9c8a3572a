//! Durations as people write them in flags.

use std::time::Duration;

/// Reads one of Go's durations that has no sign, such as `90s`, `1h30m` or `0`.
pub fn parse(text: &str) -> Result<Duration, String> {
    // kube also takes a sign, an empty text, and more than Go's limit, which keeps every sum with a
    // time in range.
    let is_unsigned = text.starts_with(|c: char| c.is_ascii_digit() || c == '.');
    let parsed = text.parse::<kube::core::Duration>().map(Duration::from);
    parsed
        .ok()
        .filter(|duration| is_unsigned && i64::try_from(duration.as_nanos()).is_ok())
        .ok_or_else(|| format!("{text:?} is not a duration such as 90s, 5m or 1h30m"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_take_go_spellings() {
        assert_eq!(parse("1h30m"), Ok(Duration::from_mins(90)));
        assert_eq!(parse("1.5s"), Ok(Duration::from_millis(1500)));
        assert_eq!(parse("0"), Ok(Duration::ZERO));
        for bad in ["", "5", "m", "-1s", "1d", "1h 5m", "99999999999h"] {
            assert!(parse(bad).is_err(), "{bad:?}");
        }
    }
}

//! Durations: nanoseconds in an int, read and written as Go does.

pub const MILLISECOND: i64 = 1_000_000;
pub const SECOND: i64 = 1000 * MILLISECOND;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;

pub fn parse(text: &str) -> Option<i64> {
    let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
    if rest == "0" {
        return Some(0);
    }
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut total = 0_i128;
    loop {
        let (number, after) = rest.split_at(rest.find(|c| !is_numeric(c))?);
        let (unit, after) = after.split_at(after.find(is_numeric).unwrap_or(after.len()));
        let unit = i128::from(match unit {
            "ns" => 1,
            "us" | "\u{b5}s" | "\u{3bc}s" => 1000,
            "ms" => MILLISECOND,
            "s" => SECOND,
            "m" => MINUTE,
            "h" => HOUR,
            _ => return None,
        });
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if fraction.contains('.') {
            return None;
        }
        let fraction = &fraction[..fraction.len().min(18)];
        let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
        let scale = 10_i128.pow(fraction.len().try_into().ok()?);
        let nanos = (digits / scale).checked_mul(unit)?;
        total = total.checked_add(nanos.checked_add(digits % scale * unit / scale)?)?;
        rest = after;
        if rest.is_empty() {
            let sign = if text.starts_with('-') { -1 } else { 1 };
            return (sign * total).try_into().ok();
        }
    }
}

/// What `string()` gives: `5400s`.
#[expect(clippy::cast_precision_loss, reason = "CEL rounds here")]
pub fn in_seconds(nanos: i64) -> String {
    let seconds = (nanos / SECOND) as f64 + (nanos % SECOND) as f64 / 1e9;
    format!("{seconds}s")
}

/// As Kubernetes stores one: `1h30m0s` or `500ms`.
pub fn in_manifest(nanos: i64) -> String {
    let sign = if nanos < 0 { "-" } else { "" };
    let (hours, minutes) = ((nanos / HOUR).abs(), (nanos % HOUR / MINUTE).abs());
    let rest = (nanos % MINUTE).abs();
    let head = match (hours, minutes) {
        (0, 0) => String::new(),
        (0, _) => format!("{minutes}m"),
        _ => format!("{hours}h{minutes}m"),
    };
    let (size, unit) = match if head.is_empty() { rest } else { SECOND } {
        1..1000 => (1, "ns"),
        1000..MILLISECOND => (1000, "\u{b5}s"),
        MILLISECOND..SECOND => (MILLISECOND, "ms"),
        _ => (SECOND, "s"),
    };
    let fraction = fraction(rest % size * (SECOND / size));
    format!("{sign}{head}{}{fraction}{unit}", rest / size)
}

/// So many billionths as `.25`, or nothing.
pub fn fraction(billionths: i64) -> String {
    let digits = format!(".{billionths:09}");
    digits.trim_end_matches(['0', '.']).to_owned()
}

//! Kubernetes' named formats, as in `format.dns1123Label().validate(text)`.

use super::{Answer, Budget, Refusal, Value as V};
use crate::value::{timestamp, url};

pub const NAMES: &str = "validate format.named format.dns1123Label format.dns1123LabelPrefix \
    format.dns1123Subdomain format.dns1123SubdomainPrefix format.dns1035Label \
    format.dns1035LabelPrefix format.qualifiedName format.labelValue format.uri format.uuid \
    format.byte format.date format.datetime";

pub fn call(name: &str, operands: &[V], budget: &mut Budget) -> Answer {
    let named = |wanted: &str| {
        let mut formats = NAMES.split(" format.").skip(2);
        formats.find(|known| *known == wanted).map(V::Format)
    };
    budget.steps(4 + operands.iter().map(V::text_size).sum::<usize>() / 4)?;
    match (name, operands) {
        ("format.named", [V::String(name)]) => Ok(V::optional(named(name))),
        ("validate", [V::Format(format), V::String(text)]) if fits(format, text) => {
            Ok(V::Optional(None))
        }
        ("validate", [V::Format(format), V::String(_)]) => {
            let problem = format!("does not have the format {format}");
            Ok(V::optional(Some(budget.texts([problem.as_str()])?)))
        }
        (_, []) => named(name.trim_start_matches("format.")).ok_or(Refusal::Types),
        _ => Err(Refusal::Types),
    }
}

fn fits(format: &str, text: &str) -> bool {
    if let Some(format) = format.strip_suffix("Prefix") {
        // A prefix may end with a dash. Kubernetes then overlooks the byte before it too.
        return match text.strip_suffix('-').filter(|rest| !rest.is_empty()) {
            Some(rest) => rest
                .get(..rest.len() - 1)
                .is_some_and(|head| fits(format, &format!("{head}a"))),
            None => fits(format, text),
        };
    }
    let is_lower = !text.contains(|c: char| c.is_ascii_uppercase());
    match format {
        "dns1123Label" => text.len() <= 63 && is_lower && is_word(text, "-"),
        "dns1035Label" => {
            fits("dns1123Label", text) && text.starts_with(|c: char| c.is_ascii_lowercase())
        }
        "dns1123Subdomain" => {
            text.len() <= 253 && is_lower && text.split('.').all(|label| is_word(label, "-"))
        }
        "labelValue" => text.is_empty() || (text.len() <= 63 && is_word(text, "-_.")),
        "qualifiedName" => {
            let (prefix, name) = text.split_once('/').unwrap_or(("none", text));
            fits("dns1123Subdomain", prefix) && !name.is_empty() && fits("labelValue", name)
        }
        "uri" => url::is_url(text),
        "uuid" => is_uuid(text),
        "byte" => {
            let digits = text.trim_end_matches('=');
            let is_digit = |c: char| c.is_ascii_alphanumeric() || "+/".contains(c);
            let is_padded = text.len().is_multiple_of(4) && text.len() - digits.len() <= 2;
            !text.is_empty() && is_padded && digits.chars().all(is_digit)
        }
        "date" => timestamp::date(text).is_some(),
        _ => is_date_and_time(&text.to_ascii_lowercase()).unwrap_or(false),
    }
}

/// Letters and digits, with `signs` between them.
fn is_word(text: &str, signs: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text.chars().all(|c| is_plain(c) || signs.contains(c))
}

/// Each dash may be left out.
fn is_uuid(text: &str) -> bool {
    let rest = [8, 4, 4, 4, 12].into_iter().try_fold(text, |rest, length| {
        let dashless = rest.strip_prefix('-').filter(|_| length != 8);
        let (group, rest) = dashless.unwrap_or(rest).split_at_checked(length)?;
        group.bytes().all(|b| b.is_ascii_hexdigit()).then_some(rest)
    });
    rest == Some("")
}

/// This is looser than a timestamp: any offset passes, and any character before a fraction.
fn is_date_and_time(text: &str) -> Option<bool> {
    let mut parts = text.split('t');
    timestamp::date(parts.next()?)?;
    let (clock, rest) = parts.next()?.split_at_checked(8)?;
    let clock = timestamp::numbers(clock, "00:00:00")?;
    let fraction = rest.strip_suffix('z').or_else(|| {
        let (fraction, zone) = rest.split_at_checked(rest.len().checked_sub(6)?)?;
        timestamp::numbers::<2>(zone.strip_prefix(['+', '-'])?, "00:00").and(Some(fraction))
    })?;
    let is_fraction =
        fraction.chars().count() != 1 && fraction.chars().skip(1).all(|c| c.is_ascii_digit());
    Some(is_fraction && matches!(clock, [..24, ..60, ..60]))
}

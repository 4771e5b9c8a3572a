//! The bounds and the pattern that a schema sets for one value, without regard to what is inside it.

use regex::RegexBuilder;
use serde_json::Value;

/// A bound that a value is outside of, in the parts of a message such as "at most 3 items".
#[derive(Debug)]
pub struct Bound<'a> {
    /// `at least`, `more than`, `at most` or `less than`.
    pub relation: &'static str,
    pub limit: &'a Value,
    /// What is counted: `characters`, `items` or `entries`. A number has no unit.
    pub unit: Option<&'static str>,
}

/// The bound on its size or magnitude that `value` breaks.
pub fn broken_bound<'a>(schema: &'a Value, value: &Value) -> Option<Bound<'a>> {
    let count = |count: usize| f64::from(u32::try_from(count).unwrap_or(u32::MAX));
    let (size, [least, most], unit) = match value {
        Value::Number(number) => (number.as_f64()?, ["minimum", "maximum"], None),
        Value::String(text) => (
            count(text.chars().count()),
            ["minLength", "maxLength"],
            Some("characters"),
        ),
        Value::Array(items) => (count(items.len()), ["minItems", "maxItems"], Some("items")),
        Value::Object(fields) => (
            count(fields.len()),
            ["minProperties", "maxProperties"],
            Some("entries"),
        ),
        _ => return None,
    };
    let broken = |keyword: &str, exclusive: &str, sign: f64, relations: [&'static str; 2]| {
        let limit = &schema[keyword];
        let excess = (size - limit.as_f64()?) * sign;
        let is_exclusive = schema[exclusive] == true;
        (excess > 0.0 || (is_exclusive && excess >= 0.0)).then(|| Bound {
            relation: relations[usize::from(is_exclusive)],
            limit,
            unit,
        })
    };
    broken(least, "exclusiveMinimum", -1.0, ["at least", "more than"])
        .or_else(|| broken(most, "exclusiveMaximum", 1.0, ["at most", "less than"]))
}

/// What to say if `value` does not match the schema's pattern. A pattern that does not compile
/// within `max_bytes` is left to the API server, whose patterns are RE2 as these are.
pub fn broken_pattern(schema: &Value, value: &Value, max_bytes: usize) -> Option<String> {
    let (pattern, text) = (schema["pattern"].as_str()?, value.as_str()?);
    let regex = RegexBuilder::new(pattern)
        .size_limit(max_bytes)
        .build()
        .ok()?;
    (!regex.is_match(text)).then(|| format!("must match {pattern}"))
}

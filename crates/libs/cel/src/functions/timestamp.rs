//! The functions on timestamps.

use super::{Answer, Budget, OUT_OF_RANGE, Refusal, Value as V};
use crate::value::duration::SECOND;
use crate::value::timestamp::Timestamp;

pub const NAMES: &str = "timestamp + - getFullYear getMonth getDate getDayOfMonth getDayOfWeek \
    getDayOfYear getHours getMinutes getSeconds getMilliseconds";

pub fn call(name: &str, operands: &[V], budget: &mut Budget) -> Answer {
    let at = |nanos, offset| {
        let time = Timestamp::new(nanos, offset);
        time.map(V::Timestamp).ok_or(OUT_OF_RANGE)
    };
    match (name, operands) {
        ("timestamp", [V::Timestamp(time)]) => Ok(V::Timestamp(*time)),
        ("timestamp", [V::Int(seconds)]) => at(i128::from(*seconds) * i128::from(SECOND), 0),
        ("timestamp", [V::String(text)]) => {
            budget.steps(4)?;
            let time = Timestamp::parse(text).map(V::Timestamp);
            time.ok_or(Refusal::Because("it is not like 2030-01-31T12:00:00Z"))
        }
        (
            "+",
            [V::Timestamp(time), V::Duration(span)] | [V::Duration(span), V::Timestamp(time)],
        ) => at(time.nanos() + i128::from(*span), time.offset),
        ("-", [V::Timestamp(time), V::Duration(span)]) => {
            at(time.nanos() - i128::from(*span), time.offset)
        }
        ("-", [V::Timestamp(a), V::Timestamp(b)]) => {
            let span = (a.nanos() - b.nanos()).try_into();
            span.map(V::Duration).or(Err(OUT_OF_RANGE))
        }
        (_, [V::Timestamp(time)]) => part(*time, name, 0),
        (_, [V::Timestamp(time), V::String(zone)]) if name.starts_with("get") => {
            budget.steps(if zone.contains(':') { 1 } else { 200 })?;
            let offset = time.offset_in(zone);
            part(
                *time,
                name,
                offset.ok_or(Refusal::Because("no such time zone"))?,
            )
        }
        _ => Err(Refusal::Types),
    }
}

/// The part of a date or time that the function `name` gives, `offset` seconds east of UTC.
fn part(instant: Timestamp, name: &str, offset: i32) -> Answer {
    let (year, time) = instant.local(offset);
    Ok(V::Int(match name {
        "getFullYear" => year,
        "getMonth" => i64::from(time.month()) - 1,
        "getDate" => time.day().into(),
        "getDayOfMonth" => i64::from(time.day()) - 1,
        "getDayOfWeek" => time.weekday().to_sunday_zero_offset().into(),
        "getDayOfYear" => i64::from(time.day_of_year()) - 1,
        "getHours" => time.hour().into(),
        "getMinutes" => time.minute().into(),
        "getSeconds" => time.second().into(),
        "getMilliseconds" => i64::from(instant.billionths) / 1_000_000,
        _ => return Err(Refusal::Types),
    }))
}

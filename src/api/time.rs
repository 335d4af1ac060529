//! Points in time as people write them.

use std::time::Duration;

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{Timestamp, Zoned};

use crate::util::text;

/// Which moment of a day is meant by a date that has no time.
#[derive(Clone, Copy)]
pub enum DayEdge {
    Start,
    End,
}

/// Reads a duration before `now`, a date, a time of day, or both. Without an offset, the time zone is that of `now`.
pub fn parse(text: &str, now: &Zoned, edge: DayEdge) -> Result<Timestamp, String> {
    let text = text.trim();
    parse_relative(text, now).or_else(|| parse_absolute(text, now, edge)).ok_or_else(|| {
        format!(
            r#"{:?} is not a time; write "2h", "3 days ago", "yesterday", "09:30", "2026-03-02" or "2026-03-02 09:30""#,
            text::printable_name(text)
        )
    })
}

fn parse_relative(text: &str, now: &Zoned) -> Option<Timestamp> {
    let elapsed = if text.eq_ignore_ascii_case("now") {
        Duration::ZERO
    } else {
        humantime::parse_duration(text.trim_end_matches("ago").trim()).ok()?
    };
    Some(now.timestamp().checked_sub(elapsed).unwrap_or(Timestamp::MIN))
}

fn parse_absolute(text: &str, now: &Zoned, edge: DayEdge) -> Option<Timestamp> {
    if let Ok(with_offset) = text.parse() {
        return Some(with_offset);
    }
    if let Some(in_utc) = text.strip_suffix("UTC").or_else(|| text.strip_suffix('Z')) {
        return parse_local(in_utc.trim_end(), &now.with_time_zone(TimeZone::UTC), edge);
    }
    parse_local(text, now, edge)
}

fn parse_local(text: &str, now: &Zoned, edge: DayEdge) -> Option<Timestamp> {
    let (day, time) = match text.split_once(' ') {
        Some((day, time)) => (parse_day(day, now)?, parse_time_of_day(time.trim())?),
        None if !text.contains(':') => {
            let time = match edge {
                DayEdge::Start => Time::MIN,
                DayEdge::End => Time::MAX,
            };
            (parse_day(text, now)?, time)
        }
        None => match text.parse::<DateTime>() {
            Ok(both) => (both.date(), both.time()),
            Err(_) => (now.date(), parse_time_of_day(text)?),
        },
    };
    now.time_zone().to_timestamp(day.to_datetime(time)).ok()
}

fn parse_day(text: &str, now: &Zoned) -> Option<Date> {
    match text.to_ascii_lowercase().as_str() {
        "today" => Some(now.date()),
        "yesterday" => now.date().yesterday().ok(),
        date => Date::strptime("%Y-%m-%d", date).ok(),
    }
}

fn parse_time_of_day(text: &str) -> Option<Time> {
    ["%H:%M", "%H:%M:%S%.f"].into_iter().find_map(|format| Time::strptime(format, text).ok())
}

#[cfg(test)]
mod tests {
    use jiff::tz;

    use super::*;

    fn parsed(text: &str, edge: DayEdge) -> Result<String, String> {
        let now =
            "2026-03-02T12:00:00Z".parse::<Timestamp>().unwrap().to_zoned(TimeZone::fixed(tz::offset(2)));
        parse(text, &now, edge).map(|time| time.to_string())
    }

    #[test]
    fn times_are_read_in_the_zone_of_the_user() {
        for (text, expected) in [
            ("now", "2026-03-02T12:00:00Z"),
            ("1h 30m", "2026-03-02T10:30:00Z"),
            ("3 days ago", "2026-02-27T12:00:00Z"),
            ("Yesterday", "2026-02-28T22:00:00Z"),
            ("yesterday 18:00", "2026-03-01T16:00:00Z"),
            ("9:30", "2026-03-02T07:30:00Z"),
            ("9:30 UTC", "2026-03-02T09:30:00Z"),
            ("09:30Z", "2026-03-02T09:30:00Z"),
            ("2026-01-05 09:30 UTC", "2026-01-05T09:30:00Z"),
            ("2026-1-5", "2026-01-04T22:00:00Z"),
            ("2026-01-05 09:30:15", "2026-01-05T07:30:15Z"),
            ("2026-01-05T09:30", "2026-01-05T07:30:00Z"),
            ("2026-01-05T09:30:00.25Z", "2026-01-05T09:30:00.25Z"),
            ("2026-01-05 09:30-05:00", "2026-01-05T14:30:00Z"),
        ] {
            assert_eq!(parsed(text, DayEdge::Start).as_deref(), Ok(expected), "{text}");
        }
        assert_eq!(parsed("2026-01-05", DayEdge::End).as_deref(), Ok("2026-01-05T21:59:59.999999999Z"));
    }

    #[test]
    fn a_time_that_could_mean_several_things_is_refused() {
        for text in ["", "5", "soon", "3/4/2026", "2026-02-30", "25:00"] {
            assert!(parsed(text, DayEdge::Start).is_err(), "{text}");
        }
    }
}

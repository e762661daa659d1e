//! Numbers, times and other people's text, as the commands and the pages show them.

use std::borrow::Borrow;

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};

use crate::clock::{EpochMillis, now_ms};

/// Whether a terminal would act on it, or it would turn the text around it backwards.
pub fn is_active(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

/// Other people's text, with nothing in it that a terminal would act on.
pub fn plain(bytes: impl AsRef<[u8]>) -> String {
    escaped(bytes.as_ref(), &[])
}

/// The same, but for line feeds and tabs.
pub fn plain_lines(bytes: impl AsRef<[u8]>) -> String {
    escaped(bytes.as_ref(), &['\n', '\t'])
}

fn escaped(bytes: &[u8], kept: &[char]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for character in String::from_utf8_lossy(bytes).chars() {
        if is_active(character) && !kept.contains(&character) {
            text.extend(character.escape_default());
        } else {
            text.push(character);
        }
    }
    text
}

/// Whether `name` holds `text`, in any case.
pub fn holds(name: &str, text: &str) -> bool {
    name.to_lowercase().contains(&text.trim().to_lowercase())
}

/// The first few, and how many more there are.
pub fn some_of<T: ToString>(names: impl IntoIterator<Item = T>) -> String {
    let names: Vec<_> = names.into_iter().map(|name| name.to_string()).collect();
    match names.split_at_checked(5) {
        Some((named, rest @ [_, ..])) => format!("{} and {} more", named.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

/// With commas between the thousands.
pub fn number(value: impl Borrow<u64>) -> String {
    indicatif::HumanCount(*value.borrow()).to_string()
}

pub fn count(value: impl Borrow<u64>, noun: &str) -> String {
    let value = *value.borrow();
    format!("{} {noun}{}", number(value), if value == 1 { "" } else { "s" })
}

pub fn rate(per_second: impl Borrow<f64>) -> String {
    match *per_second.borrow() {
        rate if (0.05..9.95).contains(&rate) && rate.fract() != 0.0 => format!("{rate:.1}"),
        rate => number(rate.round() as u64),
    }
}

pub fn size(bytes: u64) -> String {
    indicatif::HumanBytes(bytes).to_string()
}

/// In this machine's time zone, by a format of `strftime`.
pub fn time_as(time: EpochMillis, format: &str) -> String {
    let time = Timestamp::from_millisecond(time).unwrap_or_default();
    time.to_zoned_datetime(TimeZone::system()).strftime(format).to_string()
}

pub fn time(time: impl Borrow<EpochMillis>) -> String {
    time_as(*time.borrow(), "%F %T %Z")
}

pub fn duration(millis: u64) -> String {
    match millis / 1000 {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}

/// Such as `3 min ago` or `in 5 s`. The time 0 is `never`.
pub fn relative(time: impl Borrow<EpochMillis>) -> String {
    let (time, now) = (*time.borrow(), now_ms());
    match time.abs_diff(now) {
        _ if time == 0 => "never".to_owned(),
        ..1000 => "now".to_owned(),
        millis if time < now => format!("{} ago", duration(millis)),
        millis => format!("in {}", duration(millis)),
    }
}

/// Reads how long ago (`15m`), a local or zoned date and time, or milliseconds since 1970.
pub fn parse_time(text: &str) -> Result<EpochMillis, String> {
    let text = text.trim();
    let ago = || {
        let span: Span = text.parse().ok()?;
        let span: SignedDuration = span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
        Timestamp::now().checked_sub(span.abs()).ok()
    };
    // Fewer digits are more likely seconds, or a date without its dashes.
    let millis =
        || Timestamp::from_millisecond(text.parse().ok().filter(|_| text.len() > 11)?).ok();
    let local = || TimeZone::system().to_timestamp(text.parse::<DateTime>().ok()?).ok();
    let time = millis().or_else(|| text.parse().ok()).or_else(local).or_else(ago);
    time.map(Timestamp::as_millisecond).filter(|time| *time >= 0).ok_or_else(|| {
        format!(
            "{text:?} is not a time; write how long ago, as in 15m or 2d, or a date, as in 2026-05-01 14:30"
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_an_age_a_date_or_milliseconds() {
        assert_eq!(parse_time("2026-05-01T08:00:00+08:00"), Ok(1_777_593_600_000));
        assert_eq!(parse_time("1777593600000"), Ok(1_777_593_600_000));
        let local = parse_time("2026-05-01 14:30").unwrap();
        assert!(time(local).starts_with("2026-05-01 14:30:00 "));
        assert_eq!(relative(parse_time("2d 1h").unwrap()), "2 days ago");
        assert_eq!(relative(parse_time("15m").unwrap()), "15 min ago");
        for bad in ["", "yesterday", "1777593600", "-1777593600000", "1960-01-01", "99999y"] {
            assert!(parse_time(bad).is_err(), "{bad}");
        }
    }
}

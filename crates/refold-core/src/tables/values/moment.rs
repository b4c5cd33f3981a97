//! Dates and times: their spellings, and their values once the order of their fields is known.

use serde::{Deserialize, Serialize};

use super::class::Class;
use super::{digits, take_digits, take_one, take_while};

/// Of either era. A timestamp holds little more, and any date may widen to one.
const LAST_YEAR: i64 = 290_000;

pub const DAY: i64 = 86_400 * SECOND;
pub const SECOND: i64 = 1_000_000;
/// By month, with none before the first and after the last.
pub(super) const DAYS: [u8; 14] = [0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31, 0];
const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
/// The abbreviations that DuckDB takes for the names of time zones.
const ZONES: &str = "CET EET WET MET EST CST MST PST HST JST IST BST AST";
const AREAS: &str =
    "Africa America Antarctica Asia Atlantic Australia Europe Indian Pacific US Etc Canada";

/// An order of year, month and day.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    #[default]
    Ymd,
    Dmy,
    Mdy,
}

impl Order {
    pub(super) const ALL: [Self; 3] = [Self::Ymd, Self::Dmy, Self::Mdy];
}

/// A format of three numbers, such as `%d/%m/%Y`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DateFormat {
    pub order: Order,
    pub separator: char,
    pub is_year_short: bool,
}

/// The spelling of a date whose text does not say which number is which.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Style {
    pub separator: char,
    pub is_year_short: bool,
    /// For each order, whether the calendar has that date.
    pub fits: [bool; 3],
    /// Whether those are different dates.
    pub differs: bool,
}

#[derive(Clone, Copy, Debug)]
enum Date {
    /// Days since 1970.
    Known(i32),
    /// By order.
    Either([Option<i32>; 3], Style),
}

#[derive(Clone, Copy, Debug)]
enum Zone<'a> {
    Local,
    /// Seconds east of Greenwich.
    Offset(i64),
    /// The word `UTC`. It is an offset only among other offsets.
    Utc,
    Named(&'a [u8]),
}

/// A date, a time, or both.
#[derive(Clone, Copy, Debug)]
pub struct Moment<'a> {
    date: Option<Date>,
    /// Microseconds since midnight.
    time: Option<i64>,
    zone: Zone<'a>,
}

impl<'a> Moment<'a> {
    pub fn of(text: &'a [u8]) -> Option<Self> {
        let mut rest = text;
        let Some(date) = date(&mut rest) else {
            rest = text;
            let time = time(&mut rest).filter(|_| rest.is_empty())?;
            return Some(Self { date: None, time: Some(time), zone: Zone::Local });
        };
        if rest.is_empty() {
            return Some(Self { date: Some(date), time: None, zone: Zone::Local });
        }
        rest = rest.strip_prefix(b",").unwrap_or(rest);
        take_one(&mut rest, b" T:")?;
        Some(Self { date: Some(date), time: Some(time(&mut rest)?), zone: zone(rest)? })
    }

    pub fn class(&self) -> Class {
        match (self.date, self.time, self.zone) {
            (None, ..) => Class::Time,
            (_, None, _) => Class::Date,
            (.., Zone::Local | Zone::Utc) => Class::Timestamp,
            (.., Zone::Offset(_)) => Class::Instant,
            (.., Zone::Named(_)) => Class::Zoned,
        }
    }

    /// Whether its text does not say which instant it is.
    pub fn is_local(&self) -> bool {
        matches!(self.zone, Zone::Local)
    }

    pub fn is_unambiguous(&self) -> bool {
        matches!(self.date, Some(Date::Known(_)))
    }

    pub(super) fn style(&self) -> Option<Style> {
        if let Some(Date::Either(_, style)) = self.date { Some(style) } else { None }
    }

    pub(super) fn time(&self) -> Option<i64> {
        self.time
    }

    /// Days since 1970.
    pub(super) fn day(&self, order: Order) -> Option<i32> {
        match self.date? {
            Date::Known(day) => Some(day),
            Date::Either(days, _) => days[order as usize],
        }
    }

    /// Microseconds since 1970: in UTC if it has an offset, and else by its own clock.
    pub fn timestamp(&self, order: Order) -> Option<i64> {
        let offset = if let Zone::Offset(seconds) = self.zone { seconds * SECOND } else { 0 };
        i64::from(self.day(order)?).checked_mul(DAY)?.checked_add(self.time.unwrap_or(0) - offset)
    }

    /// As ISO 8601 has it, for DuckDB to convert.
    pub(super) fn spelt(&self, order: Order) -> Option<String> {
        let clock = self.time.map(|time| {
            let (seconds, micros) = (time / SECOND, time % SECOND);
            format!(
                "{:02}:{:02}:{:02}.{micros:06}",
                seconds / 3600,
                seconds / 60 % 60,
                seconds % 60
            )
        });
        if self.date.is_none() {
            return clock;
        }
        let (year, month, day) = civil(self.day(order)?);
        let era = if year > 0 { format!("{year:04}") } else { format!("{:04}", 1 - year) };
        let date = format!("{era}-{month:02}-{day:02}{}", if year > 0 { "" } else { " (BC)" });
        let zone = match self.zone {
            Zone::Local => String::new(),
            Zone::Utc => "+00".into(),
            Zone::Named(name) => format!(" {}", String::from_utf8_lossy(name)),
            Zone::Offset(offset) => {
                let (sign, size) = (if offset < 0 { '-' } else { '+' }, offset.abs());
                format!("{sign}{:02}:{:02}:{:02}", size / 3600, size / 60 % 60, size % 60)
            }
        };
        Some(clock.map_or(date.clone(), |clock| format!("{date} {clock}{zone}")))
    }
}

fn date(rest: &mut &[u8]) -> Option<Date> {
    if rest.first()?.is_ascii_alphabetic() {
        let month = month(rest)?;
        take_one(rest, b" ")?;
        let day = short(take_digits(rest))?;
        take_one(rest, b",");
        take_one(rest, b" ")?;
        let year = Some(take_digits(rest)).filter(|year| year.len() == 4)?;
        return days(digits(year)?, month, day).map(Date::Known);
    }
    let first = take_digits(rest);
    let separator = take_one(rest, b"-/. \\")?;
    let named = rest.first()?.is_ascii_alphabetic();
    let middle = if named { month(rest)? } else { short(take_digits(rest))? };
    take_one(rest, &[separator])?;
    let last = take_digits(rest);
    let (a, c) = (digits(first)?, digits(last)?);
    // As `%y` has it.
    let full = |year: i64| year + if year < 69 { 2000 } else { 1900 };
    let (year, leading) = match (first.len(), last.len()) {
        (3..=6, 1..=2) => {
            let before_christ = rest.strip_prefix(b" (BC)").inspect(|after| *rest = after);
            let year = if before_christ.is_some() { 1 - a } else { a };
            return days(year, middle, c).filter(|_| (1..=LAST_YEAR).contains(&a)).map(Date::Known);
        }
        (1..=2, 4) if c > 0 => (c, None),
        (1..=2, 2) => (full(c), (first.len() == 2).then(|| full(a))),
        _ => return None,
    };
    if named {
        return days(year, middle, a).map(Date::Known);
    }
    let all =
        [leading.and_then(|y| days(y, middle, c)), days(year, middle, a), days(year, a, middle)];
    let any = all.into_iter().flatten().next()?;
    let style = Style {
        separator: separator.into(),
        is_year_short: last.len() == 2,
        fits: all.map(|day| day.is_some()),
        differs: all.into_iter().flatten().any(|day| day != any),
    };
    Some(Date::Either(all, style))
}

fn month(rest: &mut &[u8]) -> Option<i64> {
    let word = take_while(rest, u8::is_ascii_alphabetic);
    matches!(word.len(), 3..=9).then_some(())?;
    let start = [word[0], word[1], word[2]].map(|letter| letter.to_ascii_lowercase());
    let found = MONTHS.iter().position(|name| name.as_bytes()[..3] == start);
    let found =
        found.filter(|&at| word.len() == 3 || MONTHS[at].as_bytes().eq_ignore_ascii_case(word));
    found.or(word.eq_ignore_ascii_case(b"sept").then_some(8)).map(|index| index as i64 + 1)
}

fn short(text: &[u8]) -> Option<i64> {
    digits(text).filter(|_| text.len() <= 2)
}

fn sixtieths(rest: &mut &[u8]) -> Option<i64> {
    let (pair, after) = rest.split_at_checked(2)?;
    *rest = after;
    digits(pair).filter(|value| *value < 60)
}

fn time(rest: &mut &[u8]) -> Option<i64> {
    let mut hour = short(take_digits(rest))?;
    take_one(rest, b":")?;
    let mut micros = 60 * SECOND * sixtieths(rest)?;
    if take_one(rest, b":").is_some() {
        micros += SECOND * sixtieths(rest)?;
        if take_one(rest, b".").is_some() {
            let fraction = take_digits(rest);
            let kept = &fraction[..fraction.len().min(6)];
            micros += digits(kept)? * 10i64.pow(6 - kept.len() as u32);
        }
    }
    if let [half @ (b'A' | b'P' | b'a' | b'p'), b'M' | b'm', after @ ..] = rest.trim_ascii_start()
        && matches!(after, [] | [b' ', ..])
    {
        (1..=12).contains(&hour).then_some(())?;
        (hour, *rest) = (hour % 12 + 12 * i64::from(half.eq_ignore_ascii_case(&b'p')), after);
    }
    Some(3600 * SECOND * hour + micros).filter(|time| *time <= DAY)
}

fn zone(text: &[u8]) -> Option<Zone<'_>> {
    let mut rest = text.strip_prefix(b" ").unwrap_or(text);
    let Some(sign) = take_one(&mut rest, b"+-") else {
        let is_in = |names: &str, word: &[u8]| names.split(' ').any(|name| name.as_bytes() == word);
        let mut city = rest;
        let area = take_while(&mut city, |byte| *byte != b'/');
        let is_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"/_+-".contains(byte);
        return match rest {
            b"" => Some(Zone::Local),
            b"Z" | b"GMT" => Some(Zone::Offset(0)),
            b"UTC" => Some(Zone::Utc),
            _ if city.len() > 1 && is_in(AREAS, area) && city.iter().all(is_name) => {
                Some(Zone::Named(rest))
            }
            _ => is_in(ZONES, rest).then_some(Zone::Named(rest)),
        };
    };
    let mut seconds = 3600 * sixtieths(&mut rest).filter(|hours| *hours < 24)?;
    for unit in [60, 1] {
        if !rest.is_empty() {
            take_one(&mut rest, b":");
            seconds += unit * sixtieths(&mut rest)?;
        }
    }
    rest.is_empty().then_some(Zone::Offset(if sign == b'-' { -seconds } else { seconds }))
}

/// Days since 1970, if the calendar has that date.
#[inline(always)]
fn days(year: i64, month: i64, day: i64) -> Option<i32> {
    let is_leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
    let most = i64::from(*DAYS.get(month as usize)?) + i64::from(is_leap && month == 2);
    (1..=most).contains(&day).then_some(())?;
    // In a year that starts in March, the leap day comes last.
    let (year, month) = if month > 2 { (year, month - 3) } else { (year - 1, month + 9) };
    let leap_days = year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400);
    Some((365 * year + leap_days + (153 * month + 2) / 5 + day - 719_469) as i32)
}

/// The inverse of `days`.
pub fn civil(day: i32) -> (i64, i64, i64) {
    let start = |year, month| days(year, month, 1).unwrap_or_default();
    let near = 1970 + (i64::from(day) * 400).div_euclid(146_097);
    let year = (near - 1..=near + 1).rfind(|&year| start(year, 1) <= day).unwrap_or(near);
    let month = (1..=12).rfind(|&month| start(year, month) <= day).unwrap_or(1);
    (year, month, i64::from(day - start(year, month)) + 1)
}

/// Days since 1970, of `2000-12-31`.
#[inline(always)]
pub fn iso_date(text: &[u8]) -> Option<i32> {
    let [_, _, _, _, b'-', _, _, b'-', _, _] = text else { return None };
    let year = digits(&text[..4]).filter(|year| *year > 0)?;
    days(year, digits(&text[5..7])?, digits(&text[8..])?)
}

/// Microseconds since 1970, of `2000-12-31 23:59:59`.
#[inline(always)]
pub fn iso_timestamp(text: &[u8]) -> Option<i64> {
    let (day, [b' ' | b'T', time @ ..]) = text.split_at_checked(10)? else { return None };
    let [_, _, b':', _, _, b':', _, _] = time else { return None };
    let (hour, minute, second) = (digits(&time[..2])?, digits(&time[3..5])?, digits(&time[6..])?);
    (hour < 24 && minute < 60 && second < 60).then_some(())?;
    Some(i64::from(iso_date(day)?) * DAY + ((hour * 60 + minute) * 60 + second) * SECOND)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_date_is_one_day_after_the_last() {
        let all =
            (-500..=2500).flat_map(|y| (0..14).flat_map(move |m| (0..33).map(move |d| (y, m, d))));
        let dates: Vec<_> = all.filter_map(|(y, m, d)| Some((days(y, m, d)?, (y, m, d)))).collect();
        assert!(dates.windows(2).all(|pair| pair[1].0 == pair[0].0 + 1));
        assert!(dates.iter().all(|&(day, date)| civil(day) == date));
        assert_eq!(iso_date(b"1970-01-01"), Some(0));
    }
}

//! Dates and times in text.

use std::borrow::Cow;

use jiff::Timestamp;
use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::strtime;
use jiff::tz::Offset;
use rayon::prelude::*;

use super::numbers::is_gap;

/// The forms of a date, besides ISO 8601. All cells of a column must have the same one.
const FORMS: [&str; 16] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%d.%m.%Y",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%d-%b-%Y",
    "%d %b %Y",
    "%d %B %Y",
    "%b %d, %Y",
    "%B %d, %Y",
    "%d/%m/%y",
    "%m/%d/%y",
    "%y/%m/%d",
    "%d-%b-%y",
];
const CLOCKS: [&str; 5] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p", "%H:%M:%S%.f UTC"];

/// A time without a zone counts as UTC.
fn seconds(time: DateTime) -> Option<f64> {
    // `1/2/24` is not in the year 24.
    let time = Offset::UTC.to_timestamp(time).ok().filter(|_| time.year() >= 1000)?;
    Some(time.as_duration().as_secs_f64())
}

fn iso(cell: &str) -> Option<f64> {
    cell.as_bytes().get(4).filter(|&&sign| sign == b'-')?;
    match cell.parse::<Timestamp>() {
        Ok(time) => Some(time.as_duration().as_secs_f64()),
        Err(_) => seconds(cell.parse().ok()?),
    }
}

/// The seconds since 1970 of a cell in one of [`FORMS`].
pub(crate) fn in_form(form: &str, cell: &str) -> Option<f64> {
    let (parts, used) = strtime::BrokenDownTime::parse_prefix(form, cell).ok()?;
    let (date, rest): (Date, _) =
        (parts.to_date().ok()?, cell.get(used..)?.trim_start_matches([' ', ',']));
    let clock = |form: &&str| Time::strptime(form, rest).ok();
    let time = if rest.is_empty() { Time::midnight() } else { CLOCKS.iter().find_map(clock)? };
    seconds(date.to_datetime(time))
}

pub(super) enum Dates {
    None,
    /// Seconds since 1970, and NaN for a gap. With them the form, if it has no word and no year first.
    All(Vec<f64>, Option<&'static str>),
    /// A row, and why it keeps the column from being dates.
    Doubtful(usize, &'static str),
}

pub(super) fn read(cells: &[Cow<str>]) -> Dates {
    let Some(first) = cells.iter().position(|cell| !is_gap(cell)) else { return Dates::None };
    let parse = |form: Option<&str>, cell: &str| match form {
        _ if is_gap(cell) => Some(f64::NAN),
        Some(form) => in_form(form, cell),
        None => iso(cell),
    };
    let forms = [None].into_iter().chain(FORMS.map(Some));
    let forms: Vec<_> = forms.filter(|&form| parse(form, &cells[first]).is_some()).collect();
    let whole = |&form: &Option<&'static str>| -> Option<(_, Vec<f64>)> {
        Some((form, cells.par_iter().map(|cell| parse(form, cell)).collect::<Option<_>>()?))
    };
    // ISO 8601 has no second reading.
    let readings = if forms.first() == Some(&None) { 1 } else { 3 };
    let mut found = Vec::from_iter(forms.iter().filter_map(whole).take(readings));
    if found.is_empty() {
        let stray =
            |&form: &Option<&str>| cells.iter().position(|cell| parse(form, cell).is_none());
        let stray = forms.iter().filter_map(stray).max();
        return stray
            .map_or(Dates::None, |row| Dates::Doubtful(row, "is not a date like those above"));
    }
    let (form, times) = found.remove(0);
    for (other, others) in found {
        if let Some(row) = times.iter().zip(others).position(|(a, b)| a.to_bits() != b.to_bits()) {
            let problem = match other.is_some_and(|own| own.starts_with("%y")) {
                true => "may start or end with the year; write 2024-01-31",
                false => "may start with the day or the month; write 2024-01-31",
            };
            return Dates::Doubtful(row, problem);
        }
    }
    Dates::All(times, form.filter(|own| !own.starts_with("%Y") && !own.contains(['b', 'B'])))
}

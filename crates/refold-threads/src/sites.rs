//! Which spans are long. A site is a place in the program where spans begin.
//!
//! That has to be known before a span runs, so a worker tries the first span of each site. Timing
//! decides, and the order of all later spans follows from it. So each change of mind is recorded
//! with the number of the span at which it came, and a rerun changes its mind just there.

use std::collections::VecDeque;

use crate::Map;
use crate::journal::{Fields, Journal};

/// Nanoseconds of work that make a span long.
pub const LONG: u64 = 500_000;
/// A span that ran unrecorded for this many cycles has its site tried again. Where the record says
/// otherwise it takes more, since a new order forfeits reuse.
const SLOW: u64 = 1 << 21;
const SLOW_IN_A_RERUN: u64 = 1 << 26;
const LEAST_SLOW: u64 = 4;
const MOST_SHORT_IN_A_ROW: u32 = 8;

/// Of a site's last long span.
pub struct Last {
    pub work: u64,
    pub hot: Vec<usize>,
}

#[derive(Default)]
struct Site {
    spans: u64,
    is_long: Option<bool>,
    is_recorded: bool,
    changes: VecDeque<(u64, bool)>,
    slow_spans: u64,
    short_in_a_row: u32,
    last: Option<Last>,
}

/// It is written at once, since no round may follow. If one does, it reports any failure.
fn note_change(name: u64, number: u64, is_long: bool, journal: &mut Journal) {
    journal.note_numbers("site", [name, number, is_long.into()]);
    let _ = journal.flush();
}

#[derive(Default)]
pub struct Sites(Map<u64, Site>);

impl Sites {
    pub fn learn(&mut self, mut fields: Fields) {
        let site = self.0.entry(fields.number()).or_default();
        site.is_recorded = true;
        site.changes.push_back((fields.number(), fields.number() != 0));
    }

    /// Whether the span that begins now is long. None if it must be tried, and `settle` told.
    pub fn begin(&mut self, name: u64, guess: Option<bool>, journal: &mut Journal) -> Option<bool> {
        let site = self.0.entry(name).or_default();
        if site.spans == 0 {
            site.is_long = guess;
        }
        site.spans += 1;
        while let Some(&(number, is_long)) = site.changes.front().filter(|it| it.0 <= site.spans) {
            site.changes.pop_front();
            site.is_long = Some(is_long);
            note_change(name, number, is_long, journal);
        }
        site.is_long
    }

    /// Of a site that must be tried.
    pub fn was_slow(&self, name: u64) -> bool {
        self.0[&name].slow_spans > 0
    }

    pub fn settle(&mut self, name: u64, is_long: bool, journal: &mut Journal) {
        let site = self.0.entry(name).or_default();
        site.is_long = Some(is_long);
        note_change(name, site.spans, is_long, journal);
    }

    pub fn ran_short(&mut self, name: u64, cycles: u64, journal: &mut Journal) {
        let Some(site) = (cycles > SLOW).then(|| self.0.get_mut(&name)).flatten() else { return };
        if site.is_recorded && (cycles < SLOW_IN_A_RERUN || !site.changes.is_empty()) {
            return;
        }
        site.slow_spans += 1;
        if site.slow_spans >= LEAST_SLOW && 3 * site.slow_spans > site.spans {
            // Its trials have met only its short spans.
            site.is_long = Some(true);
            note_change(name, site.spans + 1, true, journal);
        } else if site.slow_spans.is_power_of_two() {
            // Ever more seldom, since page faults or a busy machine can be the cause too.
            site.is_long = None;
        }
    }

    pub fn ran_long(&mut self, name: u64, span: Last, journal: &mut Journal) {
        let Some(site) = self.0.get_mut(&name) else { return };
        site.short_in_a_row = if span.work < LONG / 2 { site.short_in_a_row + 1 } else { 0 };
        site.last = Some(span);
        if site.short_in_a_row == MOST_SHORT_IN_A_ROW && !site.is_recorded {
            site.is_long = Some(false);
            note_change(name, site.spans + 1, false, journal);
        }
    }

    pub fn last(&self, name: u64) -> Option<&Last> {
        self.0.get(&name)?.last.as_ref()
    }
}

//! Writes the record of a span that has just run, and puts the worker's memory back as it was.
//!
//! A write shows only where it changed a byte. That is enough, because a span also counts as having
//! read all that it wrote.

use std::arch::x86_64::{_mm_cmpeq_epi8, _mm_movemask_epi8};

use bytemuck::{Zeroable, cast_slice, pod_read_unaligned};

use super::pages::{LEAST_POLLS, Pages};
use super::unread;
use crate::layout::{self, PAGE, bits_of, overlap, page_of};
use crate::maps::{self, Region};
use crate::span::{Hashes, LINE, Line, PIECE, Read, Span};
use crate::sys::{self, File, memory};
use crate::{Map, Range};

const BATCH: usize = 2048;

pub fn write(
    pages: &mut Pages,
    mut span: Span,
    file: &File,
    pagemap: &File,
    hashes: &mut Hashes,
) -> sys::Result<Span> {
    span.offset = file.size()? as u64;
    let whole = pages.open_lent()?;
    let left_out = joined(unread::within(pages, &whole));
    let polled = polled(pages);
    span.lines = write_lines(pages, span.end as usize, file)?;
    let mut reads = Vec::new();
    for range in read_ranges(pages, whole, &left_out) {
        span.bytes_read += range.len() as u64;
        reads.extend(pieces(pages, range).map(|it| describe(pages, it, pagemap, hashes)));
    }
    for range in polled {
        let read = describe(pages, range, pagemap, hashes);
        reads.push(Read { flags: read.flags | Read::POLLED, ..read });
    }
    for range in joined(pages.changed.keys().map(|&page| page..page + PAGE).collect()) {
        let written =
            |Range { start, end }| Read { start, end, flags: Read::WRITTEN, ..Read::zeroed() };
        reads.extend(pieces(pages, range).map(written));
    }
    reads.extend(pages.hot().map(|start| Read { start, flags: Read::HOT, ..Read::zeroed() }));
    file.write(cast_slice(&reads))?;
    span.size = file.size()? as u64 - span.offset;
    Ok(span)
}

/// A bit for each byte that differs.
fn difference(one: &[u8], other: &[u8]) -> u64 {
    let quarter = |at: usize| {
        let (one, other) =
            (pod_read_unaligned(&one[at..at + 16]), pod_read_unaligned(&other[at..at + 16]));
        // SAFETY: every x86-64 has SSE2.
        u64::from(unsafe { !_mm_movemask_epi8(_mm_cmpeq_epi8(one, other)) } as u16) << at
    };
    quarter(0) | quarter(16) | quarter(32) | quarter(48)
}

/// Gives their number.
fn write_lines(pages: &Pages, end: usize, file: &File) -> sys::Result<u64> {
    let (mut lines, mut count) = (Vec::with_capacity(2 * BATCH), 0);
    let mut flush = |lines: &mut Vec<Line>, least| {
        if lines.len() >= least {
            file.write(cast_slice(lines))?;
            count += lines.len() as u64;
            lines.clear();
        }
        Ok(())
    };
    // The stack that the span has grown into is kept whole, and what it has left not at all.
    let grown = end..pages.below_frame.end.max(end);
    let unkept = pages.below_frame.start..grown.end;
    for address in (end - end % LINE..grown.end).step_by(LINE) {
        // SAFETY: the span's own stack is open.
        let words = pod_read_unaligned(unsafe { memory(address..address + LINE) });
        lines.push(Line { address, mask: bits_of(address, &grown), words });
    }
    for (&page, &place) in &pages.changed {
        // SAFETY: it is open for writing.
        let (now, twin) = (unsafe { memory(page..page + PAGE) }, &pages.twins[place..place + PAGE]);
        let (is_stack, mut differs) = (overlap(&unkept, &(page..page + PAGE)), false);
        for at in (0..PAGE).step_by(LINE) {
            let (address, new) = (page + at, &now[at..at + LINE]);
            let changed = difference(new, &twin[at..at + LINE]);
            let mask = if is_stack { changed & !bits_of(address, &unkept) } else { changed };
            differs |= changed != 0;
            if mask != 0 {
                lines.push(Line { address, mask, words: pod_read_unaligned(new) });
            }
        }
        if differs {
            now.copy_from_slice(twin);
        }
        flush(&mut lines, BATCH)?;
    }
    flush(&mut lines, 1)?;
    Ok(count)
}

fn read_ranges(pages: &Pages, whole: Vec<Range>, left_out: &[Range]) -> Vec<Range> {
    let open = whole.into_iter().flat_map(|run| layout::without(run, left_out));
    joined(open.chain(pages.accesses.iter().cloned()).collect())
}

fn polled(pages: &Pages) -> Vec<Range> {
    let mut counts = Map::<Range, usize>::default();
    for range in pages.accesses.iter().filter(|access| access.len() <= 8) {
        *counts.entry(range.clone()).or_default() += 1;
    }
    counts.retain(|range, count| *count >= LEAST_POLLS && !pages.has_changed(range));
    counts.into_keys().collect()
}

fn joined(mut ranges: Vec<Range>) -> Vec<Range> {
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, last| {
        let adjoins = next.start <= last.end;
        last.end = if adjoins { last.end.max(next.end) } else { last.end };
        adjoins
    });
    ranges
}

fn region_of<'a>(pages: &Pages<'a>, address: usize) -> &'a Region {
    pages.scene.maps.find(address).expect("only mapped pages are opened")
}

fn pieces(pages: &Pages, mut rest: Range) -> impl Iterator<Item = Range> {
    std::iter::from_fn(move || {
        let start = Some(rest.start).filter(|_| !rest.is_empty())?;
        rest.start =
            (start / PIECE * PIECE + PIECE).min(region_of(pages, start).range.end).min(rest.end);
        Some(start..rest.start)
    })
}

fn describe(pages: &Pages, range: Range, pagemap: &File, hashes: &mut Hashes) -> Read {
    let (Range { start, end }, region) = (range.clone(), region_of(pages, range.start));
    let mut read = Read { start, end, ..Read::zeroed() };
    if let Some(input) = pages.scene.inputs.name_of(region)
        && (start, end) == (page_of(start), page_of(end))
        && maps::are_pristine(pagemap, &range)
    {
        (read.flags, read.input, read.offset) = (Read::OF_INPUT, input, region.offset_of(start));
    }
    // SAFETY: it is open.
    read.hash = pages.scene.inputs.hash_of(&read).unwrap_or_else(|| unsafe { hashes.of(range) });
    read
}

//! What a span is taken not to have read, although it lies on one of its open pages: the unused
//! parts of stacks, and the values that `fleeting` describes.

use bytemuck::cast_slice;

use super::pages::Pages;
use crate::fleeting::Pair;
use crate::layout::{PAGE, overlap, page_of};
use crate::sys::memory;
use crate::{Range, Set};

/// Among more open pages than this, none is searched.
const MOST_SEARCHED: usize = 64;
/// Those of two files and a few readings of the clock. More are the program's data.
const MOST_TIMES: usize = 12;
/// How far below its frames a span's stack is searched for copies.
const SEARCHED_STACK: usize = 16 << 10;

/// `whole` are the pages that were opened, and `end` is the span's last frame.
pub fn within(pages: &mut Pages, whole: &[Range], end: usize) -> Vec<Range> {
    let scene = pages.scene;
    let others = scene.unused.iter().filter(|it| it.start != pages.below_frame.start);
    let mut ranges: Vec<Range> = others.cloned().chain([pages.below_frame.clone()]).collect();
    for page in whole.iter().flat_map(|run| run.clone().step_by(PAGE)) {
        let Some(region) = scene.maps.find(page) else { continue };
        let is_large =
            Pages::is_bulk(page, region) || pages.readable.around(page, region) > MOST_SEARCHED;
        // Its control block lies at the top of its stack.
        if is_large && !(page..page + 2 * PAGE).contains(&(pages.own_stack.end - 1)) {
            continue;
        }
        ranges.extend(found(pages, page, &scene.fleeting.numbers).into_iter().map(|it| it.0));
        if pages.own_stack.contains(&page) || !scene.stacks.iter().any(|it| it.contains(&page)) {
            continue;
        }
        let mut times = found(pages, page, &scene.fleeting.times);
        times.retain(|(range, _)| !scene.unused.iter().any(|unused| overlap(unused, range)));
        if times.is_empty() {
            continue;
        }
        // Each span must show for itself what it reads there first.
        pages.cool(page);
        let is_unused = |time| !may_have_used(pages, time, end);
        if pages.used_all_steps(page) && times.len() <= MOST_TIMES && times.iter().all(is_unused) {
            ranges.extend(times.into_iter().map(|it| it.0));
        }
    }
    ranges
}

fn words<'a>(range: Range) -> &'a [u64] {
    // SAFETY: the callers give pages that the span has opened, or its own stack.
    cast_slice(unsafe { memory(range) })
}

fn twin<'a>(pages: &'a Pages, page: usize) -> Option<&'a [u64]> {
    pages.changed.get(&page).map(|&place| cast_slice(&pages.twins[place..place + PAGE]))
}

/// Those of `pairs` that are on the page, and that the span has not changed.
fn found(pages: &Pages, page: usize, pairs: &Set<Pair>) -> Vec<(Range, Pair)> {
    let twin = twin(pages, page);
    let all = words(page..page + PAGE).windows(2).map(|pair| [pair[0], pair[1]]).enumerate();
    all.filter(|(_, pair)| pair[0] != 0 && pairs.contains(pair))
        .filter(|(index, pair)| twin.is_none_or(|twin| twin[*index..][..2] == *pair))
        .map(|(index, pair)| (page + 8 * index..page + 8 * index + 16, pair))
        .collect()
}

/// Whether one of its noted accesses touched it, or it has left a copy of either word.
fn may_have_used(pages: &Pages, (range, pair): &(Range, Pair), end: usize) -> bool {
    // A small number is too likely to be something else.
    let is_copy = |word: &u64| *word > 1 << 20 && pair.contains(word);
    let has_copy = |&page: &usize| {
        let before = twin(pages, page).unwrap_or_default();
        words(page..page + PAGE).iter().zip(before).any(|(now, old)| now != old && is_copy(now))
    };
    let top = page_of(pages.below_frame.end);
    let bottom = page_of(end).min(top).saturating_sub(SEARCHED_STACK).max(pages.lowest_stack);
    pages.accesses.iter().any(|access| overlap(access, range))
        || pages.changed.keys().any(has_copy)
        || words(bottom..top).iter().any(is_copy)
}

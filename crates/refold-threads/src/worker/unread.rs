//! What a span cannot have read, although it lies on one of its open pages: the unused parts of
//! stacks, and the values that `fleeting` describes.

use bytemuck::cast_slice;

use super::pages::Pages;
use crate::Range;
use crate::layout::PAGE;
use crate::sys::memory;

/// Among more open pages than this, none is searched.
const MOST_SEARCHED: usize = 64;

/// `whole` are the pages that were opened.
pub fn within(pages: &Pages, whole: &[Range]) -> Vec<Range> {
    let scene = pages.scene;
    let others = scene.unused.iter().filter(|it| it.start != pages.below_frame.start);
    let mut ranges: Vec<Range> = others.cloned().chain([pages.below_frame.clone()]).collect();
    for page in whole.iter().flat_map(|run| run.clone().step_by(PAGE)) {
        let Some(region) = scene.maps.find(page) else { continue };
        let is_large =
            Pages::is_bulk(page, region) || pages.readable.around(page, region) > MOST_SEARCHED;
        // Its control block lies at the top of its stack.
        if !is_large || (page..page + 2 * PAGE).contains(&(pages.own_stack.end - 1)) {
            ranges.extend(fleeting(pages, page));
        }
    }
    ranges
}

/// The fleeting values that are on the page, and that the span has not changed.
fn fleeting(pages: &Pages, page: usize) -> impl Iterator<Item = Range> {
    // SAFETY: the span has opened it.
    let words: &[u64] = cast_slice(unsafe { memory(page..page + PAGE) });
    (words.windows(2).zip((page..).step_by(8)))
        .filter(|(pair, _)| pair[0] != 0 && pages.scene.fleeting.contains(&[pair[0], pair[1]]))
        .map(|(_, start)| start..start + 16)
        .filter(|range| !pages.has_changed(range))
}

//! What a span touches. All pages are hidden, and each is opened when a fault asks for it.
//!
//! Where unrelated values share a page, it is lent for one instruction at a time, so that the span
//! depends only on the bytes that it used. What it keeps reading beside a time on another
//! thread's stack is cached by `loads`. Where a span goes through much memory, a fault opens more
//! than it asks for. That adds false dependences, but never loses a true one.

use std::collections::BTreeMap;
use std::ffi::c_int;

use libc::{PROT_NONE, PROT_READ, PROT_WRITE};

use super::loads::Loads;
use super::{Scene, Task};
use crate::layout::{self, HEAPS, PAGE, bits_of, page_of};
use crate::maps::Region;
use crate::sys::{self, Errno, memory, syscall};
use crate::{Map, Range, Set, heap};

const PAGES_IN_A_BLOCK: usize = 512;
const BLOCK: usize = PAGES_IN_A_BLOCK * PAGE;
const MOST_STEPS_ON_A_PAGE: usize = 24;
/// Most of what a span reads there is constant: addresses of functions, and sizes of caches.
const MOST_STEPS_IN_A_LIBRARY: usize = 6;
/// Enough for some ten loads to be cached.
const MOST_STEPS_ON_A_STACK: usize = 48;
/// A span polls what it has read this often.
pub const LEAST_POLLS: usize = 4;
const WIDEST_WINDOW: usize = 128;

pub enum Touch {
    /// The instruction can run: the page is open, or the load is cached.
    Opened,
    /// Until `take_back`, after one instruction.
    Lent,
    /// The program's own process must run this instruction.
    Refused,
}

/// A set of pages.
#[derive(Default)]
pub struct PageSet(BTreeMap<usize, [u64; PAGES_IN_A_BLOCK / 64]>);

impl PageSet {
    pub fn contains(&self, page: usize) -> bool {
        let index = page % BLOCK / PAGE;
        self.0.get(&(page / BLOCK)).is_some_and(|bits| bits[index / 64] >> (index % 64) & 1 != 0)
    }

    /// Says whether it is new.
    fn insert(&mut self, page: usize) -> bool {
        let index = page % BLOCK / PAGE;
        let word = &mut self.0.entry(page / BLOCK).or_default()[index / 64];
        std::mem::replace(word, *word | 1 << (index % 64)) != *word
    }

    /// How many of `region` it has in the block of `page`.
    pub fn around(&self, page: usize, region: &Region) -> usize {
        let words = self.0.get(&(page / BLOCK)).into_iter().flatten();
        let wanted = region.range.start / PAGE..region.range.end / PAGE;
        let firsts = (page / BLOCK * PAGES_IN_A_BLOCK..).step_by(64);
        words
            .zip(firsts)
            .map(|(word, first)| (word & bits_of(first, &wanted)).count_ones() as usize)
            .sum()
    }

    /// In order, with neighbours joined.
    pub fn runs(&self) -> Vec<Range> {
        let mut runs: Vec<Range> = Vec::new();
        for (block, bits) in &self.0 {
            for index in (0..PAGES_IN_A_BLOCK).filter(|n| bits[n / 64] >> (n % 64) & 1 != 0) {
                let page = block * BLOCK + index * PAGE;
                match runs.last_mut() {
                    Some(last) if last.end == page => last.end += PAGE,
                    _ => runs.push(page..page + PAGE),
                }
            }
        }
        runs
    }
}

pub struct Pages<'a> {
    pub scene: &'a Scene<'a>,
    /// The part of the span's own stack that is below its first frame.
    pub below_frame: Range,
    pub own_stack: Range,
    own_heap: Range,
    steps_left: usize,
    may_spin: bool,
    habits: Vec<Range>,
    /// Open for reading, and for writing too.
    pub readable: PageSet,
    writable: PageSet,
    /// The pages that may have been written, each with the place of its old bytes in `twins`.
    pub changed: BTreeMap<usize, usize>,
    pub twins: Vec<u8>,
    /// Each access to a lent page.
    pub accesses: Vec<Range>,
    pub loads: Loads,
    steps: Map<usize, usize>,
    lent: Vec<usize>,
    site: u64,
    /// By site, the pages whose steps a span has used up. Later ones open those at once.
    hot: Set<(u64, usize)>,
}

impl<'a> Pages<'a> {
    pub fn hide(scene: &'a Scene) -> sys::Result<Self> {
        let regions = &scene.maps.0;
        let adjoin = |a: &Region, b: &Region| {
            a.range.end == b.range.start && !a.is_special() && !b.is_special()
        };
        for run in regions.chunk_by(adjoin) {
            let hidden = sys::protect(run[0].range.start..run[run.len() - 1].range.end, PROT_NONE);
            // The kernel may not let its own be changed. The usual ways to the clock end a span.
            if !run[0].is_special() {
                hidden?;
            }
        }
        Ok(Self {
            scene,
            below_frame: 0..0,
            own_stack: 0..0,
            own_heap: 0..0,
            steps_left: 0,
            may_spin: false,
            habits: Vec::new(),
            readable: PageSet::default(),
            writable: PageSet::default(),
            changed: BTreeMap::new(),
            twins: Vec::new(),
            accesses: Vec::new(),
            loads: Loads::default(),
            steps: Map::default(),
            lent: Vec::new(),
            site: 0,
            hot: Set::default(),
        })
    }

    pub fn copied(&self) -> u64 {
        self.changed.len() as u64
    }

    /// Below its frame the stack is zeros, whatever earlier calls have left there.
    pub fn begin(&mut self, task: &Task) -> sys::Result<()> {
        let region = self.scene.maps.find(task.frame).filter(|_| task.stack.contains(&task.frame));
        let region = region.filter(|it| it.inode == 0).ok_or(Errno(libc::EFAULT))?;
        let (heap, page) = (layout::heap_of(task.slot), page_of(task.frame));
        (self.own_stack, self.own_heap) = (task.stack.clone(), heap..heap + layout::HEAP);
        self.below_frame = task.stack.start..task.frame;
        self.loads.stack = task.stack.clone();
        (self.steps_left, self.may_spin) = (task.steps, task.may_spin);
        self.habits.clone_from(&task.habits);
        self.site = task.site;
        self.hot.extend(task.hot.iter().map(|&page| (task.site, page)));
        let lowest = region.range.start.max(task.stack.start.next_multiple_of(PAGE)).min(page);
        syscall!(SYS_madvise, lowest, page - lowest, libc::MADV_DONTNEED)?;
        sys::protect(lowest..page, PROT_READ | PROT_WRITE)?;
        self.open(page..page + PAGE, region, true)?;
        // SAFETY: it has just been opened, and has a twin.
        unsafe { memory(page.max(task.stack.start)..task.frame) }.fill(0);
        Ok(())
    }

    /// Hides again what the span has opened. Its writes must have been undone.
    pub fn end(&mut self) -> sys::Result<()> {
        for run in self.readable.runs() {
            sys::protect(run, PROT_NONE)?;
        }
        (self.readable, self.writable) = Default::default();
        self.changed.clear();
        self.twins.clear();
        self.accesses.clear();
        self.steps.clear();
        self.loads.clear()
    }

    /// Whether it holds one large thing, rather than many small ones.
    pub fn is_bulk(address: usize, region: &Region) -> bool {
        match HEAPS.contains(&address) {
            true => heap::is_large(address),
            // The loader keeps what it knows of this very run among its constants.
            false if region.name.ends_with(b"/ld-linux-x86-64.so.2") => false,
            false => region.inode != 0 && region.access & PROT_WRITE == 0,
        }
    }

    /// The instruction `at` has faulted.
    pub fn touch(&mut self, address: usize, is_write: bool, at: usize) -> sys::Result<Touch> {
        let (scene, page) = (self.scene, page_of(address));
        let access = if is_write { PROT_WRITE } else { PROT_READ };
        let region = scene.maps.find(page).filter(|it| it.allows(&(page..page + PAGE), access));
        let Some(region) = region.filter(|_| self.may_open(page, is_write)) else {
            return Ok(Touch::Refused);
        };
        let is_bulk = Self::is_bulk(page, region);
        let is_own = self.own_stack.contains(&page) || self.own_heap.contains(&page);
        let is_library = scene.code.library_data.iter().any(|data| data.contains(&page));
        let is_stack = !is_own && scene.stacks.iter().any(|stack| stack.contains(&page));
        let most = match (is_library, is_stack) {
            (true, _) => MOST_STEPS_IN_A_LIBRARY,
            (_, true) => MOST_STEPS_ON_A_STACK,
            _ => MOST_STEPS_ON_A_PAGE,
        };
        let has_steps = self.steps.get(&page).is_none_or(|&steps| steps < most);
        if !has_steps {
            self.hot.insert((self.site, page));
        }
        if (self.may_spin || !(is_bulk || is_own || self.hot.contains(&(self.site, page))))
            && self.steps_left > 0
            && !self.readable.contains(page)
            && has_steps
            && let Some((before, after)) = scene.code.reach(at)
        {
            if !self.expose(page..page + PAGE, region, is_write)? {
                return Ok(Touch::Refused);
            }
            let bytes = page.max(address - before)..(page + PAGE).min(address + after);
            self.accesses.push(bytes.clone());
            self.lent.push(page);
            *self.steps.entry(page).or_default() += 1;
            self.steps_left -= 1;
            let is_whole = before == 0 && bytes.len() == after;
            if is_stack && is_whole && !is_write && self.cache_load(at, bytes)? {
                self.take_back()?;
                return Ok(Touch::Opened);
            }
            return Ok(Touch::Lent);
        }
        let window = self.window(page, region, is_write, is_bulk);
        let is_open = self.open(window, region, is_write)?
            || self.open(page..page + PAGE, region, is_write)?;
        Ok(if is_open { Touch::Opened } else { Touch::Refused })
    }

    /// Says whether the instruction `at` now reads a copy of `bytes`, whose page has just been lent.
    fn cache_load(&mut self, at: usize, bytes: Range) -> sys::Result<bool> {
        let is_polled = self.accesses.iter().filter(|&it| *it == bytes).count() >= LEAST_POLLS;
        // With another page lent, the instruction is in the middle of a single step.
        if !is_polled || self.may_spin || self.lent.len() > 1 {
            return Ok(false);
        }
        let start = page_of(bytes.start);
        // SAFETY: it is lent.
        let page = unsafe { memory(start..start + PAGE) };
        let value = &page[bytes.start - start..bytes.end - start];
        match self.scene.code.patchable(at) {
            Some(instruction) if self.scene.times.are_among(bytemuck::cast_slice(page)) => {
                self.loads.cache(instruction, bytes.start, value)
            }
            _ => Ok(false),
        }
    }

    /// The system's libraries do not always lock their own variables, so no span writes those.
    fn may_open(&self, page: usize, is_write: bool) -> bool {
        match is_write {
            false => !self.readable.contains(page),
            true => {
                !self.writable.contains(page)
                    && !self.scene.code.system_data.iter().any(|data| data.contains(&page))
            }
        }
    }

    /// The pages to open for a fault at `page`: more, the more are open around it.
    fn window(&self, page: usize, region: &Region, is_write: bool, is_bulk: bool) -> Range {
        let open = if is_write { &self.writable } else { &self.readable };
        let is_streaming = [page.wrapping_sub(BLOCK), page + BLOCK]
            .iter()
            .any(|&beside| open.around(beside, region) > PAGES_IN_A_BLOCK / 2);
        let pages = match open.around(page, region) {
            _ if is_streaming => WIDEST_WINDOW,
            count if is_bulk => count / 4,
            count => count / 16,
        };
        let size = PAGE << pages.clamp(1, WIDEST_WINDOW).ilog2();
        let habit =
            self.habits.binary_search_by_key(&page, |it| it.start).ok().filter(|_| !is_write);
        let aligned = page / size * size..page / size * size + size;
        let wanted = habit.map_or(aligned, |index| self.habits[index].clone());
        let fits = |other: &usize| {
            wanted.contains(other)
                && region.range.contains(other)
                && !self.below_frame.contains(other)
                && self.may_open(*other, is_write)
        };
        let down = (1..).map(|n| page - n * PAGE).take_while(fits).last();
        let up = (1..).map(|n| page + n * PAGE).take_while(fits).last();
        down.unwrap_or(page)..up.unwrap_or(page) + PAGE
    }

    fn open(&mut self, pages: Range, region: &Region, is_write: bool) -> sys::Result<bool> {
        let is_open = self.expose(pages.clone(), region, is_write)?;
        for page in pages.step_by(PAGE).filter(|_| is_open) {
            self.readable.insert(page);
            if is_write {
                self.writable.insert(page);
            }
        }
        Ok(is_open)
    }

    /// False if they lie past the end of a file.
    fn expose(&mut self, pages: Range, region: &Region, is_write: bool) -> sys::Result<bool> {
        if is_write {
            self.loads.invalidate(&pages)?;
        }
        sys::protect(pages.clone(), if is_write { PROT_READ | PROT_WRITE } else { PROT_READ })?;
        if region.inode != 0 && sys::populate(pages.clone()).is_err() {
            for page in pages.step_by(PAGE) {
                sys::protect(page..page + PAGE, self.access_to(page))?;
            }
            return Ok(false);
        }
        for page in pages.step_by(PAGE).filter(|_| is_write) {
            if self.changed.contains_key(&page) {
                continue;
            }
            let place = self.twins.len();
            self.changed.insert(page, place);
            // SAFETY: it is open. Where others would see a write, a private copy takes its place.
            unsafe {
                self.twins.extend_from_slice(memory(page..page + PAGE));
                if region.is_shared {
                    sys::map(page..page + PAGE, libc::MAP_PRIVATE | libc::MAP_FIXED)?;
                    memory(page..page + PAGE).copy_from_slice(&self.twins[place..]);
                }
            }
        }
        Ok(true)
    }

    fn access_to(&self, page: usize) -> c_int {
        PROT_READ * c_int::from(self.readable.contains(page))
            + PROT_WRITE * c_int::from(self.writable.contains(page))
    }

    pub fn hot(&self) -> impl Iterator<Item = usize> {
        self.hot
            .iter()
            .filter(|it| it.0 == self.site && self.readable.contains(it.1))
            .map(|it| it.1)
    }

    /// Whether the span has changed any of these bytes, which lie on one page.
    pub fn has_changed(&self, bytes: &Range) -> bool {
        self.changed.get(&page_of(bytes.start)).is_some_and(|place| {
            // SAFETY: a page that has a twin is open.
            *unsafe { memory(bytes.clone()) }
                != self.twins[place + bytes.start % PAGE..][..bytes.len()]
        })
    }

    pub fn take_back(&mut self) -> sys::Result<()> {
        while let Some(page) = self.lent.pop() {
            sys::protect(page..page + PAGE, self.access_to(page))?;
        }
        Ok(())
    }

    /// After the span: opens the pages that were only ever lent, so that they can be recorded.
    /// Gives those that were open before.
    pub fn open_lent(&mut self) -> sys::Result<Vec<Range>> {
        let whole = self.readable.runs();
        for &page in self.steps.keys() {
            let is_changed = self.changed.contains_key(&page);
            sys::protect(page..page + PAGE, PROT_READ | (PROT_WRITE * c_int::from(is_changed)))?;
            self.readable.insert(page);
        }
        Ok(whole)
    }
}

//! Cached loads: instructions that read one address again and again, patched to read a copy.
//!
//! A typical `main` has a `struct stat` and a start time beside the arguments of its threads. A
//! span that has that page opened depends on all of it, and is never reused. So the page stays
//! hidden, and an instruction that keeps reading one argument becomes a jump to a trampoline:
//!
//! ```text
//! save rcx and rax; if the operand's address is not the cached one, trap; restore them;
//! the instruction, with the copy as its operand; jump back
//! ```
//!
//! Invariant: a patched instruction does what the original would, or traps and is put back. Any
//! other access still faults, and a write to a page drops the copies that were taken from it.
//!
//! A patch changes only its own instruction, since a branch may lead to the next. Where a jump is
//! longer than that, the bytes that follow are the top of its offset, and so say where the
//! trampoline must lie. That is instruction punning. If the place is taken, nothing is patched.

use iced_x86::{Code, Encoder, FlowControl, Instruction, MemoryOperand, Mnemonic, Register};
use libc::{PROT_EXEC, PROT_READ, PROT_WRITE, REG_RAX, REG_RCX, REG_RIP};

use crate::Range;
use crate::layout::{PAGE, overlap, page_of};
use crate::sys::{self, memory, syscall};

const MOST: usize = 16;
const JUMP: u8 = 0xe9;
const JUMP_SIZE: usize = 5;
/// A trampoline's pages: one for the saved registers, one for the copy, and two for its code.
const ROOM: usize = 4 * PAGE;
const MOST_PLACES: usize = 8;
/// The length of the two instructions that save the registers.
const SAVING: usize = 14;

pub type Registers = [libc::greg_t; 23];

struct Load {
    instruction: Instruction,
    address: usize,
    value: Vec<u8>,
}

struct Patch {
    /// The instruction, and its bytes that were replaced.
    place: Range,
    original: Vec<u8>,
    entry: usize,
    /// The address of the jump back.
    exit: usize,
}

#[derive(Default)]
pub struct Loads {
    /// No trampoline may lie where the span's stack can grow.
    pub stack: Range,
    cached: Vec<Load>,
    patches: Vec<Patch>,
    /// The instructions that have trapped, or have no place for a trampoline.
    refused: Vec<usize>,
}

impl Loads {
    /// Says whether `instruction` now reads a copy of `value`, which lies at `address`.
    pub fn cache(
        &mut self,
        instruction: Instruction,
        address: usize,
        value: &[u8],
    ) -> sys::Result<bool> {
        let at = instruction.ip() as usize;
        if self.cached.len() == MOST || self.refused.contains(&at) || !is_plain(&instruction) {
            return Ok(false);
        }
        self.cached.push(Load { instruction, address, value: value.into() });
        self.patch_anew()?;
        Ok(!self.refused.contains(&at))
    }

    /// These pages are about to be written.
    pub fn invalidate(&mut self, pages: &Range) -> sys::Result<()> {
        let count = self.cached.len();
        self.cached.retain(|load| !pages.contains(&load.address));
        if self.cached.len() < count { self.patch_anew() } else { Ok(()) }
    }

    /// Puts back the instruction at `at`, for the rest of the span.
    pub fn refuse(&mut self, at: usize) -> sys::Result<()> {
        self.refused.push(at);
        self.patch_anew()
    }

    pub fn clear(&mut self) -> sys::Result<()> {
        self.cached.clear();
        self.refused.clear();
        self.patch_anew()
    }

    /// If a signal has come within a trampoline, makes `registers` those before or after its
    /// instruction, and gives that instruction's address.
    pub fn step_out(&self, registers: &mut Registers) -> Option<usize> {
        let at = registers[REG_RIP as usize] as usize;
        let patch = self.patches.iter().find(|it| (it.entry..=it.exit).contains(&at))?;
        if (patch.entry + SAVING..patch.exit).contains(&at) {
            // SAFETY: it is mapped for as long as the patch is there.
            let saved: [i64; 2] = unsafe { *(room(patch.entry).start as *const _) };
            [registers[REG_RCX as usize], registers[REG_RAX as usize]] = saved;
        }
        let next = if at == patch.exit { patch.place.end } else { patch.place.start };
        registers[REG_RIP as usize] = next as i64;
        Some(patch.place.start)
    }

    /// From the last instruction to the first, since a jump may end in the bytes of the next patch.
    fn patch_anew(&mut self) -> sys::Result<()> {
        while let Some(patch) = self.patches.pop() {
            write_text(patch.place.start, &patch.original)?;
            syscall!(SYS_munmap, room(patch.entry).start, ROOM)?;
        }
        self.cached.sort_by_key(|load| !load.instruction.ip());
        for load in std::mem::take(&mut self.cached) {
            let at = load.instruction.ip() as usize;
            if self.refused.contains(&at) {
                continue;
            }
            match self.patch(&load) {
                Some(patch) => {
                    self.patches.push(patch);
                    self.cached.push(load);
                }
                None => self.refused.push(at),
            }
        }
        Ok(())
    }

    fn patch(&self, load: &Load) -> Option<Patch> {
        let place = load.instruction.ip() as usize..load.instruction.next_ip() as usize;
        // SAFETY: `Code::patchable` has found this much text there.
        let text = unsafe { memory(place.start..place.start + JUMP_SIZE) };
        let own = place.len().min(JUMP_SIZE);
        let (offset, entry) = offsets(&text[own..]).find_map(|offset| {
            let entry = (place.start + JUMP_SIZE).checked_add_signed(offset as isize)?;
            let is_free = entry > ROOM && !overlap(&room(entry), &self.stack);
            let flags = libc::MAP_PRIVATE | libc::MAP_FIXED_NOREPLACE;
            // SAFETY: it replaces nothing.
            (is_free && unsafe { sys::map(room(entry), flags) }.is_ok()).then_some((offset, entry))
        })?;
        let original = text[..own].to_vec();
        let jump = [&[JUMP][..], &offset.to_le_bytes()].concat();
        let exit = build(load, entry).filter(|_| write_text(place.start, &jump[..own]).is_ok());
        if exit.is_none() {
            let _ = syscall!(SYS_munmap, room(entry).start, ROOM);
        }
        Some(Patch { place, original, entry, exit: exit? })
    }
}

/// Whether its operand's address is all that decides what it reads, and the next one follows it.
fn is_plain(instruction: &Instruction) -> bool {
    instruction.flow_control() == FlowControl::Next
        && instruction.mnemonic() != Mnemonic::Bt
        && !instruction.has_segment_prefix()
        && !instruction.is_stack_instruction()
}

fn room(entry: usize) -> Range {
    let start = page_of(entry) - 2 * PAGE;
    start..start + ROOM
}

/// Some offsets of a jump whose last bytes are `fixed`, spread over all that there are.
fn offsets(fixed: &[u8]) -> impl Iterator<Item = i32> + use<> {
    let (mut bytes, free) = ([0; 4], 4 - fixed.len());
    bytes[free..].copy_from_slice(fixed);
    let stride = ((1 << (8 * free).min(30)) / MOST_PLACES) as i32;
    (0..MOST_PLACES as i32).map(move |n| i32::from_le_bytes(bytes) + n * stride)
}

/// Fills the room of a trampoline. Gives the address of its jump back.
fn build(load: &Load, entry: usize) -> Option<usize> {
    use Register::{RAX, RCX, RIP};
    let (instruction, room) = (load.instruction, room(entry));
    // It keeps its alignment.
    let copy = room.start + PAGE + load.address % PAGE;
    let near = |address: usize| MemoryOperand::with_base_displ(RIP, address as i64);
    let (rcx, rax) = (near(room.start), near(room.start + 8));

    let mut locate = Instruction::with2(Code::Lea_r64_m, RCX, rcx).ok()?;
    locate.set_memory_base(instruction.memory_base());
    locate.set_memory_index(instruction.memory_index());
    locate.set_memory_index_scale(instruction.memory_index_scale());
    locate.set_memory_displacement64(instruction.memory_displacement64());
    locate.set_memory_displ_size(instruction.memory_displ_size());
    let mut redirected = instruction;
    redirected.set_memory_base(RIP);
    redirected.set_memory_index(Register::None);
    redirected.set_memory_index_scale(1);
    redirected.set_memory_displacement64(copy as u64);
    redirected.set_memory_displ_size(8);
    // None of these changes the flags.
    let steps = [
        Instruction::with2(Code::Mov_rm64_r64, rcx, RCX),
        Instruction::with2(Code::Mov_rm64_r64, rax, RAX),
        Ok(locate),
        Instruction::with2(Code::Mov_r64_imm64, RAX, load.address.wrapping_neg() as u64),
        Instruction::with2(Code::Lea_r64_m, RCX, MemoryOperand::with_base_index(RCX, RAX)),
        // `jrcxz` over `ud2`.
        Instruction::with_declare_byte(&[0xe3, 0x02, 0x0f, 0x0b]),
        Instruction::with2(Code::Mov_r64_rm64, RCX, rcx),
        Instruction::with2(Code::Mov_r64_rm64, RAX, rax),
        Ok(redirected),
    ];
    let (mut encoder, mut exit) = (Encoder::new(64), entry);
    for step in steps {
        exit += encoder.encode(&step.ok()?, exit as u64).ok()?;
    }
    let back = Instruction::with_branch(Code::Jmp_rel32_64, instruction.next_ip()).ok()?;
    encoder.encode(&back, exit as u64).ok()?;
    for (start, bytes) in [(entry, &encoder.take_buffer()), (copy, &load.value)] {
        // SAFETY: the room has just been mapped.
        unsafe { memory(start..start + bytes.len()) }.copy_from_slice(bytes);
    }
    // An instruction that also writes its operand traps.
    sys::protect(room.start + PAGE..room.end, PROT_READ | PROT_EXEC).ok()?;
    Some(exit)
}

fn write_text(start: usize, bytes: &[u8]) -> sys::Result<()> {
    let pages = page_of(start)..(start + bytes.len()).next_multiple_of(PAGE);
    sys::protect(pages.clone(), PROT_READ | PROT_WRITE | PROT_EXEC)?;
    // SAFETY: text is mapped privately, so only this worker sees the change.
    unsafe { memory(start..start + bytes.len()) }.copy_from_slice(bytes);
    sys::protect(pages, PROT_READ | PROT_EXEC).map(drop)
}

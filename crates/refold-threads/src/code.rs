//! The loaded code: whether the runtime can follow it, and where a worker must stop it.
//!
//! The system's libraries may do anything, since workers get copies in which each instruction that
//! a span cannot run is a trap. All other code must have none.

use std::ffi::{CStr, c_int, c_void};

use elf::ElfBytes;
use elf::endian::LittleEndian;
use iced_x86::{Decoder, Encoder, Instruction, Mnemonic, OpKind, Register};

use crate::layout::{self, PAGE, page_of};
use crate::sys::{self, File, memory, syscall};
use crate::{Range, fleeting, hash};

const SYSTEM: &str = "ld-linux-x86-64 libc libm libmvec libpthread libdl librt libstdc++ libgcc_s";
/// A `*` ends a prefix.
const REFUSED: [(&str, &str); 6] = [
    ("GOMP_* __kmpc_* omp_*", "uses OpenMP"),
    ("fork vfork clone system popen posix_spawn* daemon forkpty", "starts other processes"),
    ("syscall", "makes raw system calls, as for a futex"),
    ("thrd_create timer_create aio_* lio_listio* getaddrinfo_a", "starts threads of another kind"),
    ("pthread_cancel makecontext", "takes control from its threads"),
    ("sem_open pthread_mutexattr_setpshared", "synchronises with other processes"),
];
const INT3: u8 = 0xcc;
const CALL: u8 = 0xe8;
const LONGEST_INSTRUCTION: usize = 15;
const SMALL_FUNCTION: usize = 512;

struct Object {
    path: &'static CStr,
    base: usize,
    segments: &'static [libc::Elf64_Phdr],
}

pub struct Code {
    objects: Vec<Object>,
    /// Covers all that no span's record does: every instruction, its address, and the processor.
    pub name: u64,
    /// In order, and in whole pages.
    pub text: Vec<Range>,
    pub own_text: Range,
    /// What workers do not hide: `text`, and all that is the runtime's.
    pub untracked: Vec<Range>,
    /// The variables of all libraries, and of the system's.
    pub library_data: Vec<Range>,
    pub system_data: Vec<Range>,
    pub traps: Vec<usize>,
    /// Each stretch of `text` that has traps, with the address of its copy.
    copies: Vec<(Range, usize)>,
}

impl Object {
    fn all() -> Vec<Self> {
        extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, all: *mut c_void) -> c_int {
            // SAFETY: the loader describes an object that stays loaded, and `all` is as below.
            unsafe {
                (*all.cast::<Vec<Object>>()).push(Object {
                    path: CStr::from_ptr((*info).dlpi_name),
                    base: (*info).dlpi_addr as usize,
                    segments: std::slice::from_raw_parts(
                        (*info).dlpi_phdr,
                        (*info).dlpi_phnum.into(),
                    ),
                });
            }
            0
        }
        let mut all = Vec::<Self>::new();
        // SAFETY: as above.
        unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut all).cast()) };
        all.retain(|object| !object.path.to_bytes().starts_with(b"linux-vdso"));
        all
    }

    /// The pages of the segments whose flags are wanted.
    fn pages(&self, is_wanted: impl Fn(u32) -> bool) -> impl Iterator<Item = Range> {
        let loaded = self.segments.iter().filter(|segment| segment.p_type == libc::PT_LOAD);
        loaded.filter(move |segment| is_wanted(segment.p_flags)).map(|segment| {
            let start = self.base + segment.p_vaddr as usize;
            page_of(start)..(start + segment.p_memsz as usize).next_multiple_of(PAGE)
        })
    }

    fn text(&self) -> impl Iterator<Item = Range> {
        self.pages(|flags| flags & libc::PF_X != 0)
    }

    fn is_runtime(&self) -> bool {
        self.text().any(|text| text.contains(&(Self::all as *const () as usize)))
    }

    fn name(&self) -> String {
        let path = self.path.to_string_lossy();
        path.rsplit('/').next().filter(|name| !name.is_empty()).unwrap_or("the program").into()
    }

    fn is_system(&self) -> bool {
        SYSTEM.split(' ').any(|name| self.name().starts_with(&format!("{name}.so")))
    }

    /// Gives its traps, or what it does that the runtime cannot follow.
    fn inspect(&self) -> Result<Vec<usize>, String> {
        let path = if self.path.is_empty() { c"/proc/self/exe" } else { self.path };
        let bytes = File::open(path).and_then(|file| file.read_all());
        let bytes = bytes.map_err(|errno| format!("cannot be read: {errno}"))?;
        let file = ElfBytes::<LittleEndian>::minimal_parse(&bytes).ok();
        let sections = file.as_ref().and_then(ElfBytes::section_headers);
        let symbols = file.as_ref().and_then(|file| file.dynamic_symbol_table().ok().flatten());
        let (sections, (symbols, names)) = sections.zip(symbols).ok_or("has no section table")?;
        for symbol in symbols.iter().filter(|symbol| symbol.is_undefined() && !self.is_system()) {
            let name = names.get(symbol.st_name as usize).unwrap_or_default();
            let fits = |it: &str| it.strip_suffix('*').map_or(it == name, |p| name.starts_with(p));
            if let Some((_, what)) = REFUSED.iter().find(|row| row.0.split(' ').any(fits)) {
                return Err(format!("{what} (it calls {name})"));
            }
        }
        let (mut traps, is_system) = (Vec::new(), self.is_system());
        let is_glibc = is_system && ["libc.", "ld-"].iter().any(|it| self.name().starts_with(it));
        for section in sections {
            if section.sh_flags & u64::from(elf::abi::SHF_EXECINSTR) == 0 {
                continue;
            }
            let (start, size) = (section.sh_offset as usize, section.sh_size as usize);
            let text = bytes.get(start..start + size).ok_or("has a damaged section table")?;
            let mut decoder = Decoder::with_ip(64, text, section.sh_addr, 0);
            let mut instruction = Instruction::default();
            while decoder.can_decode() {
                decoder.decode_out(&mut instruction);
                match impurity(&instruction) {
                    None if is_glibc && may_name_thread_number(&instruction) => {
                        traps.push(self.base + instruction.ip() as usize);
                    }
                    None => {}
                    Some(_) if is_system => traps.push(self.base + instruction.ip() as usize),
                    Some(what) => return Err(format!("{what} (at {:#x})", instruction.ip())),
                }
            }
        }
        Ok(traps)
    }
}

/// Why it is no function of registers and frozen memory.
fn impurity(instruction: &Instruction) -> Option<&'static str> {
    use Mnemonic::*;
    const LOCKED: &str = "has locked instructions, as atomics need";
    match instruction.mnemonic() {
        _ if instruction.has_lock_prefix() => Some(LOCKED),
        Xchg if instruction.op_kinds().any(|kind| kind == OpKind::Memory) => Some(LOCKED),
        Mfence | Xbegin => Some(LOCKED),
        Syscall => Some("makes raw system calls, as for a futex"),
        Rdtsc | Rdtscp | Rdrand | Rdseed => Some("reads the processor's clock or random numbers"),
        _ => None,
    }
}

/// Whether it has a memory operand at that offset from what may be a thread's control block.
fn may_name_thread_number(instruction: &Instruction) -> bool {
    instruction.op_kinds().any(|kind| kind == OpKind::Memory)
        && instruction.memory_displacement64() == fleeting::THREAD_NUMBER as u64
        && instruction.memory_base() != Register::RSP
}

impl Code {
    pub fn loaded() -> Self {
        let objects = Object::all();
        let sorted = |mut ranges: Vec<Range>| {
            ranges.sort_by_key(|range| range.start);
            ranges
        };
        let mut parts = vec![u128::from(std::arch::x86_64::__cpuid(1).eax)];
        for pages in objects.iter().flat_map(|it| it.pages(|flags| flags & libc::PF_W == 0)) {
            // SAFETY: the loader has mapped them, and they are only read.
            parts.extend([pages.start as u128, hash(unsafe { memory(pages) })]);
        }
        let runtime = objects.iter().find(|it| it.is_runtime()).expect("it is running");
        let own_text = runtime.text().next().expect("it is running");
        let text = sorted(objects.iter().flat_map(Object::text).collect());
        let own = Vec::from_iter(runtime.pages(|_| true).chain([layout::OWN]));
        let data = |is_wanted: fn(&Object) -> bool| {
            let wanted = objects.iter().filter(|object| is_wanted(object));
            wanted.flat_map(|object| object.pages(|flags| flags & libc::PF_W != 0)).collect()
        };
        Self {
            name: hash(bytemuck::cast_slice(&parts)) as u64,
            own_text,
            untracked: sorted(text.iter().cloned().chain(own).collect()),
            library_data: data(|object| !object.path.is_empty()),
            system_data: data(Object::is_system),
            text,
            objects,
            traps: Vec::new(),
            copies: Vec::new(),
        }
    }

    pub fn inspect(&mut self) -> Result<(), String> {
        for object in self.objects.iter().filter(|object| !object.is_runtime()) {
            self.traps.extend(object.inspect().map_err(|what| object.name() + " " + &what)?);
        }
        Ok(())
    }

    /// Makes once what each worker would otherwise make for itself.
    pub fn prepare_for_workers(&mut self) -> sys::Result<()> {
        if !self.copies.is_empty() {
            return Ok(());
        }
        // The decoder and the encoder build their tables.
        let _ = Encoder::new(64).encode(&Decoder::new(64, &[INT3], 0).decode(), 0);
        let mut at = layout::COPIES;
        for text in &self.text {
            let mut traps = self.traps.iter().filter(|trap| text.contains(trap)).peekable();
            if traps.peek().is_some() {
                // SAFETY: the text is only read, and nothing else lies at `COPIES`.
                let (from, to) = unsafe { (memory(text.clone()), memory(at..at + text.len())) };
                to.copy_from_slice(from);
                traps.for_each(|trap| to[trap - text.start] = INT3);
                sys::protect(at..at + text.len(), libc::PROT_READ | libc::PROT_EXEC)?;
                self.copies.push((text.clone(), at));
                at += text.len();
            }
        }
        Ok(())
    }

    /// In a worker.
    pub fn set_traps(&self) -> sys::Result<()> {
        let how = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
        for (text, copy) in &self.copies {
            syscall!(SYS_mremap, *copy, text.len(), text.len(), how, text.start)?;
        }
        Ok(())
    }

    /// Whether `address` follows a direct call of what may be the function that holds `within`.
    pub fn leads_to(&self, address: usize, within: usize) -> bool {
        if !self.text.iter().any(|text| (text.start + 5..text.end).contains(&address)) {
            return false;
        }
        // SAFETY: it is text.
        let call = unsafe { memory(address - 5..address) };
        let target = address.wrapping_add(bytemuck::pod_read_unaligned::<i32>(&call[1..]) as usize);
        call[0] == CALL && within.wrapping_sub(target) < SMALL_FUNCTION
    }

    fn instruction_at(&self, address: usize) -> Option<Instruction> {
        let text = self.text.iter().find(|text| text.contains(&address))?;
        // SAFETY: a worker leaves the text readable.
        let bytes = unsafe { memory(address..text.end.min(address + LONGEST_INSTRUCTION)) };
        Some(Decoder::with_ip(64, bytes, address as u64, 0).decode())
    }

    /// The instruction at `address`, if a worker may put a jump there.
    pub fn patchable(&self, address: usize) -> Option<Instruction> {
        let fits = |text: &Range| (text.start..text.end - LONGEST_INSTRUCTION).contains(&address);
        let may = self.text.iter().any(fits) && !self.own_text.contains(&address);
        self.instruction_at(address).filter(|_| may)
    }

    /// How many bytes to each side of its faulting address the instruction at `address` may
    /// touch, if it has one plain memory operand.
    pub fn reach(&self, address: usize) -> Option<(usize, usize)> {
        let instruction = self.instruction_at(address)?;
        let size = instruction.memory_size().size();
        let is_plain = instruction.op_kinds().any(|kind| kind == OpKind::Memory)
            && instruction.vsib().is_none()
            && (1..=64).contains(&size);
        // With a mask, any of its elements may be the one that faults.
        let is_masked = instruction.has_op_mask() || {
            use Mnemonic::*;
            matches!(instruction.mnemonic(), Vmaskmovps | Vmaskmovpd | Vpmaskmovd | Vpmaskmovq)
        };
        is_plain.then_some((if is_masked { size - 1 } else { 0 }, size))
    }
}

//! Values that differ in every run, and that no span can read although they lie on its pages.
//!
//! One is the kernel's number for a thread, in its control block. Each instruction of the C library
//! that may name that field is a trap in a worker. The other is the device and inode of the
//! runtime's file, which the loader compares only under its lock, and taking that traps too.
//!
//! What the program itself has asked for, such as the clock or a file's times, is not among them.
//! Any instruction may read that, so it counts as all other memory does.

use crate::Set;

/// Two words in a row, which no other data matches by chance.
pub type Pair = [u64; 2];

pub type Fleeting = Set<Pair>;

/// The offset of a thread's number in its control block.
pub const THREAD_NUMBER: usize = 0x2d0;

//! What the program's threads run of the runtime, on their own stacks, and in workers too.

pub mod calls;
pub mod frame;
pub mod malloc;

//! Reads stored bytes, any of which may be wrong.

/// Each method takes from the front, and gives `None` if too little is left.
pub(super) struct Wire<'a>(pub &'a [u8]);

impl<'a> Wire<'a> {
    pub fn bytes(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.bytes(N)?.try_into().ok()
    }

    pub fn u8(&mut self) -> Option<u8> {
        self.array().map(u8::from_le_bytes)
    }

    pub fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_le_bytes)
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    /// Room is made as items are read, so a wrong count allocates nothing.
    pub fn list<T>(
        &mut self,
        count: impl Into<u64>,
        mut item: impl FnMut(&mut Self) -> Option<T>,
    ) -> Option<Box<[T]>> {
        (0..count.into()).map(|_| item(self)).collect()
    }
}

//! Reads stored bytes, any of which may be wrong.

/// A length of 32 bits, and the bytes.
pub(super) fn put_sized(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend((bytes.len() as u32).to_le_bytes());
    out.extend(bytes);
}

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

    /// Bytes that `put_sized` wrote.
    pub fn sized(&mut self) -> Option<Box<[u8]>> {
        let len = self.u32()?;
        Some(self.bytes(len as usize)?.into())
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

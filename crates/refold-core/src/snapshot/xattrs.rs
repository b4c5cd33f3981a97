//! Extended attributes, as a disk has them. On Linux they include ACLs and capabilities.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Values by name.
pub type Xattrs = BTreeMap<Box<[u8]>, Box<[u8]>>;

/// The system gives every file this label, by where it lies.
const LABEL: &str = "security.selinux";

/// Those of a link are its own, not its target's.
pub(super) fn read(path: &Path) -> io::Result<Xattrs> {
    let names = match xattr::list(path) {
        Err(error) if error.kind() == ErrorKind::Unsupported => return Ok(Xattrs::new()),
        names => names?,
    };
    let mut xattrs = Xattrs::new();
    for name in names.filter(|name| name != LABEL) {
        xattrs.extend(xattr::get(path, &name)?.map(|value| (name.as_bytes().into(), value.into())));
    }
    Ok(xattrs)
}

/// Gives each to `set`, and says whether all were taken.
pub(super) fn write(xattrs: &Xattrs, set: impl Fn(&OsStr, &[u8]) -> io::Result<()>) -> bool {
    // `user.*` goes before `system.*`, since an ACL may take away the right to set it.
    let refused =
        xattrs.iter().rev().filter(|(name, to)| set(OsStr::from_bytes(name), to).is_err());
    refused.count() == 0
}

//! Tells a connection to somebody else from a command's own sockets and the C library's.

use std::ffi::OsStr;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{fmt, io};

use foldhash::HashSet;

use super::calls::{Event, descriptor};
use super::seccomp::read_memory;

/// The C library asks these for users, groups and hosts, and sends its log there.
const OF_THE_C_LIBRARY: &[&str] = &[
    "/var/run/nscd",
    "/run/nscd",
    "/run/systemd/userdb",
    "/var/lib/sss/pipes",
    "/var/run/nslcd",
    "/run/nslcd",
    "/run/samba/winbindd",
    "/dev/log",
];

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Address {
    Internet(SocketAddr),
    File(PathBuf),
    Abstract(Vec<u8>),
    /// Of this family.
    Other(i32),
}

impl Address {
    /// From a `sockaddr` in another process. `None` if nobody but the kernel is at that address.
    pub fn read(pid: u32, at: u64, length: u32) -> io::Result<Option<Self>> {
        let mut buffer = [0; size_of::<libc::sockaddr_storage>()];
        let length = buffer.len().min(length as usize);
        if at == 0 || length <= 2 {
            return Ok(None);
        }
        read_memory(pid, at, &mut buffer[..length])?;
        let port = u16::from_be_bytes(field(&buffer, 2));
        let name = &buffer[2..length];
        Ok(match u16::from_ne_bytes(field(&buffer, 0)).into() {
            libc::AF_UNSPEC | libc::AF_NETLINK => None,
            // `getaddrinfo` connects to port 0 to learn a route, and sends nothing.
            libc::AF_INET | libc::AF_INET6 if port == 0 => None,
            libc::AF_INET => Some(Self::Internet((Ipv4Addr::from(field(&buffer, 4)), port).into())),
            libc::AF_INET6 => {
                Some(Self::Internet((Ipv6Addr::from(field::<16>(&buffer, 8)), port).into()))
            }
            libc::AF_UNIX if name[0] == 0 => Some(Self::Abstract(name[1..].to_vec())),
            libc::AF_UNIX => {
                let path =
                    OsStr::from_bytes(&name[..memchr::memchr(0, name).unwrap_or(name.len())]);
                Some(Self::File(descriptor(pid, libc::AT_FDCWD)?.join(path)))
            }
            family => Some(Self::Other(family)),
        })
    }

    /// From a `msghdr`, which starts with the address's place and length.
    pub fn of_message(pid: u32, at: u64) -> io::Result<Option<Self>> {
        let mut top = [0; 12];
        read_memory(pid, at, &mut top)?;
        Self::read(pid, u64::from_ne_bytes(field(&top, 0)), u32::from_ne_bytes(field(&top, 8)))
    }
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    std::array::from_fn(|index| bytes[at + index])
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Internet(address) => write!(out, "{address}"),
            Self::File(path) => write!(out, "the socket {}", path.display()),
            Self::Abstract(name) => write!(out, "the socket @{}", name.escape_ascii()),
            Self::Other(family) => write!(out, "a socket of family {family}"),
        }
    }
}

#[derive(Default)]
pub(super) struct Sockets {
    bound: HashSet<Address>,
}

impl Sockets {
    /// Leaves only those connections that reach somebody else.
    pub fn sift(&mut self, event: Event) -> Option<Event> {
        match event {
            // Another program may hold the same port, for another protocol or address.
            Event::Bind(Address::Internet(_)) => None,
            Event::Bind(Address::File(path)) if path.exists() => None,
            Event::Bind(address) => {
                self.bound.insert(address);
                None
            }
            Event::Connect(address) if self.bound.contains(&address) => None,
            Event::Connect(Address::File(path)) => {
                if OF_THE_C_LIBRARY.iter().any(|known| path.starts_with(known)) {
                    None
                } else if path.exists() {
                    Some(Event::Connect(Address::File(path)))
                } else {
                    Some(Event::Examine(path))
                }
            }
            other => Some(other),
        }
    }
}

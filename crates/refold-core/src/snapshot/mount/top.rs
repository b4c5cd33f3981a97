//! The top folder of a read-only mount, which holds the snapshots that there are now.

use std::io;
use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};

use foldhash::HashMap;

use super::tree::{Answer, Node, TOP, Tree};
use crate::snapshot::entry::{Entry, FOLDER, LINK, Time};

/// How long a look at the repository is trusted.
pub(super) const FOR_NOW: Duration = Duration::from_secs(1);

pub struct Root {
    pub id: String,
    pub time: Time,
    pub entry: Entry,
    /// Whether the link `latest` leads to it. If that is so of none, there is no link.
    pub is_latest: bool,
}

/// Gives the snapshots that there are now.
pub(super) type Roots = Box<dyn Fn() -> io::Result<Vec<Root>> + Send + Sync>;

pub(super) struct Top {
    roots: Roots,
    latest: u64,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    when: Option<Instant>,
    inodes: HashMap<Box<[u8]>, u64>,
}

impl Top {
    pub fn new(roots: Roots, tree: &mut Tree) -> Self {
        let (user, group) = super::folders::owner();
        let mtime = SystemTime::now().into();
        let mut add = |name: &[u8], mode| {
            let entry = Entry { name: name.into(), mode, user, group, mtime, ..Entry::default() };
            tree.add(Node::new(entry, TOP, TOP, mtime))
        };
        add(b"", FOLDER | 0o555);
        Self { roots, latest: add(b"latest", LINK | 0o777), seen: Mutex::default() }
    }

    /// Brings the top folder up to date. An ID that is not there yet is worth a new look at once.
    pub fn renew(&self, tree: &Mutex<Tree>, wanted: &[u8]) -> io::Result<Answer<()>> {
        let mut seen = self.seen.lock().unwrap();
        let is_id = wanted.len() == 16 && wanted.iter().all(u8::is_ascii_hexdigit);
        let is_new = is_id && !seen.inodes.contains_key(wanted);
        if !is_new && seen.when.is_some_and(|when| when.elapsed() <= FOR_NOW) {
            return Ok(Ok(()));
        }
        let roots = (self.roots)()?;
        seen.when = Some(Instant::now());
        Ok(self.show(roots, &mut seen, &mut tree.lock().unwrap()))
    }

    fn show(&self, roots: Vec<Root>, seen: &mut Seen, tree: &mut Tree) -> Answer<()> {
        let mut children = Vec::new();
        for Root { id, time, entry, is_latest } in roots {
            let name: Box<[u8]> = id.as_bytes().into();
            let inode = *seen.inodes.entry(name.clone()).or_insert_with(|| {
                tree.add(Node::new(Entry { name: name.clone(), ..entry }, TOP, TOP, time))
            });
            tree.get_mut(inode)?.root = inode;
            if is_latest {
                let latest = tree.get_mut(self.latest)?;
                latest.target = Some(name.clone());
                children.push((latest.entry.name.clone(), Some(self.latest)));
            }
            children.push((name, Some(inode)));
        }
        tree.get_mut(TOP)?.children = children.into_iter().collect();
        Ok(())
    }
}

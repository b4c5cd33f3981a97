//! Resolves the parts of a path that mean something only to the command, or only while it runs:
//! the kernel's links, such as `/proc/self/cwd`, and the links and folders that the command made.

use std::fs;
use std::path::{Component, Path, PathBuf};

use foldhash::HashSet;

use super::calls::Event;

/// The kernel gives up at this many too.
const MOST_LINKS: usize = 40;

#[derive(Default)]
pub(super) struct Paths {
    made: HashSet<PathBuf>,
}

impl Paths {
    /// Takes in a call that is about to happen.
    pub fn note(&mut self, event: &Event) {
        let path = match event {
            Event::Make(path) | Event::Replace(path) => path,
            Event::Open(path, flags) if flags & libc::O_CREAT != 0 => path,
            _ => return,
        };
        if fs::symlink_metadata(path).is_err() {
            self.made.insert(path.clone());
        }
    }

    pub fn made(&self) -> impl Iterator<Item = &PathBuf> {
        self.made.iter()
    }

    /// Whether the command made it, or a folder above it.
    pub fn is_made(&self, path: &Path) -> bool {
        !self.made.is_empty() && path.ancestors().any(|above| self.made.contains(above))
    }

    pub fn resolve(&self, pid: u32, event: Event) -> Event {
        let through = |path| self.followed(pid, path);
        // These calls act on a link itself, and not on its target.
        let up_to = |path: PathBuf| match (path.parent(), path.file_name()) {
            (Some(folder), Some(name)) => through(folder.to_owned()).join(name),
            _ => path,
        };
        match event {
            Event::Examine(path) => Event::Examine(through(path)),
            Event::Open(path, flags) => Event::Open(through(path), flags),
            Event::Execute(path) => Event::Execute(through(path)),
            Event::Make(path) => Event::Make(up_to(path)),
            Event::Replace(path) => Event::Replace(up_to(path)),
            Event::Alter(path) => Event::Alter(up_to(path)),
            Event::List(_) | Event::Bind(_) | Event::Connect(_) => event,
        }
    }

    fn is_fleeting(&self, path: &Path) -> bool {
        is_of_the_kernel(path) || self.is_made(path)
    }

    fn followed(&self, pid: u32, mut path: PathBuf) -> PathBuf {
        if self.is_fleeting(&path) {
            for links in 0..MOST_LINKS {
                let Some(next) = self.past_first_link(pid, &path, links > 0) else { break };
                path = next;
            }
        }
        path
    }

    /// The same path without its first fleeting link or `..`, if it has one. Any `..` is fleeting
    /// in what `is_target` of such a link.
    fn past_first_link(&self, pid: u32, path: &Path, is_target: bool) -> Option<PathBuf> {
        let (mut walked, mut rest) = (PathBuf::new(), path.components());
        while let Some(component) = rest.next() {
            let target = if component == Component::ParentDir
                && (is_target || self.is_fleeting(&walked))
            {
                fs::canonicalize(walked.join(component)).ok()?
            } else {
                walked.push(component);
                if walked == Path::new("/proc/self") || walked == Path::new("/proc/thread-self") {
                    PathBuf::from(format!("/proc/{pid}"))
                } else if self.is_fleeting(&walked)
                    && !(rest.as_path().as_os_str().is_empty() && is_own_descriptor(pid, &walked))
                    && let Ok(target) = fs::read_link(&walked)
                {
                    walked.parent()?.join(target)
                } else {
                    continue;
                }
            };
            return Some(target.components().chain(rest).collect());
        }
        None
    }
}

/// Its file was noted when it was opened, or is refold's.
fn is_own_descriptor(pid: u32, path: &Path) -> bool {
    path.parent() == Some(Path::new(&format!("/proc/{pid}/fd")))
}

/// Whether it is no file of the user's, as one that is mounted below `/dev` would be.
pub(super) fn is_of_the_kernel(path: &Path) -> bool {
    if path.starts_with("/dev") {
        let is_descriptor = ["/dev/fd", "/dev/stdin", "/dev/stdout", "/dev/stderr"];
        return is_descriptor.iter().any(|root| path.starts_with(root))
            || path.components().any(|part| part == Component::ParentDir)
            || !(path.starts_with("/dev/shm") || path.is_file());
    }
    path.starts_with("/proc") || path.starts_with("/sys")
}

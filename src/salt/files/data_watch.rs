//! Tells which minions' cached grains or pillar have changed: by inotify, or else by their stamps.
//!
//! The kernel queues an event before the writer's call returns. So once the queue has been read to
//! its end, every change that was made before is known.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use super::disk::unless_absent;
use crate::salt::Release;

const CHANGES: WatchFlags = WatchFlags::CREATE
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MODIFY)
    .union(WatchFlags::ATTRIB)
    .union(WatchFlags::MOVE)
    .union(WatchFlags::DELETE_SELF)
    .union(WatchFlags::MOVE_SELF)
    .union(WatchFlags::ONLYDIR);
/// ext2 to ext4, XFS, Btrfs, ZFS, F2FS, tmpfs and overlayfs. On a network file system, inotify
/// does not see what another host writes.
const LOCAL_FILE_SYSTEMS: [u32; 7] =
    [0xEF53, 0x5846_5342, 0x9123_683E, 0x2FC1_2FC1, 0xF2F5_2010, 0x0102_1994, 0x794C_7630];
/// A file that is younger can be written again without a change of its stamp, since file systems
/// keep time coarsely.
const RACY_SECONDS: i64 = 2;

/// Where the master keeps grains and pillar.
#[derive(Clone, PartialEq)]
pub(super) struct Layout {
    pub cachedir: PathBuf,
    pub release: Release,
}

impl Layout {
    fn roots(&self) -> Vec<PathBuf> {
        let names: &[&str] = match self.release {
            Release::Before3008 => &["minions"],
            Release::Since3008 => &["grains", "pillar"],
        };
        names.iter().map(|name| self.cachedir.join(name)).collect()
    }

    fn files(&self, id: &str) -> impl Iterator<Item = PathBuf> {
        self.roots().into_iter().map(move |root| match self.release {
            Release::Before3008 => root.join(id).join("data.p"),
            Release::Since3008 => root.join(format!("{id}.p")),
        })
    }

    /// `None` if a file is too young for its stamp to prove anything, or cannot be opened.
    pub fn stamps(&self, id: &str) -> Option<Stamps> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).ok()?.as_secs().cast_signed();
        let stamp = |path: PathBuf| {
            // Opened, because NFS answers a plain `stat` from its cache.
            let Some(file) = unless_absent(File::open(path)).ok()? else { return Some(None) };
            Stamp::of(&file.metadata().ok()?, now).map(Some)
        };
        self.files(id).map(stamp).collect::<Option<_>>().map(Stamps)
    }
}

/// Equal for a minion's files only if they are unchanged. An absent file has `None`.
#[derive(PartialEq)]
pub(super) struct Stamps(Box<[Option<Stamp>]>);

/// Equal for one file only if it is unchanged.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Stamp {
    inode: (u64, u64),
    size: u64,
    /// The time of the inode's last change, which no program can set back.
    changed: (i64, i64),
}

impl Stamp {
    /// `None` if the file is so young that it could change again within the same tick.
    pub(super) fn of(file: &std::fs::Metadata, now: i64) -> Option<Self> {
        (file.ctime() + RACY_SECONDS < now).then(|| Self {
            inode: (file.dev(), file.ino()),
            size: file.size(),
            changed: (file.ctime(), file.ctime_nsec()),
        })
    }
}

pub(super) struct DataWatch {
    pub layout: Layout,
    /// Each root's device and inode. inotify does not tell when a folder above it is replaced.
    roots: Vec<Option<(u64, u64)>>,
    /// `None` where it cannot be had, or cannot be trusted.
    inotify: Option<Inotify>,
}

struct Inotify {
    queue: OwnedFd,
    roots: Vec<i32>,
    /// Before 3008, each minion has a folder that needs a watch of its own.
    folders: HashMap<i32, Box<str>>,
    most_folders: usize,
}

fn identities(layout: &Layout) -> Vec<Option<(u64, u64)>> {
    let identity = |root: &PathBuf| root.metadata().ok().map(|it| (it.dev(), it.ino()));
    layout.roots().iter().map(identity).collect()
}

fn is_local(path: &Path) -> bool {
    rustix::fs::statfs(path).is_ok_and(|it| LOCAL_FILE_SYSTEMS.contains(&(it.f_type as u32)))
}

impl Inotify {
    fn start(layout: &Layout) -> Option<Self> {
        is_local(&layout.cachedir).then_some(())?;
        let queue = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).ok()?;
        let mut roots = Vec::new();
        for root in layout.roots() {
            match inotify::add_watch(&queue, &root, CHANGES) {
                Ok(watch) if is_local(&root) => roots.push(watch),
                // Its identity tells when it appears.
                Err(Errno::NOENT) => {}
                _ => return None,
            }
        }
        let limit = fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").unwrap_or_default();
        // The limit is the user's, so half is left to their other programs.
        let most_folders = limit.trim().parse::<usize>().unwrap_or(8192) / 2;
        Some(Self { queue, roots, folders: HashMap::new(), most_folders })
    }

    fn add_folder(&mut self, folder: &Path, id: &str) -> bool {
        let watch = match inotify::add_watch(&self.queue, folder, CHANGES | WatchFlags::DONT_FOLLOW)
        {
            Ok(watch) => watch,
            // The root's watch tells when it appears.
            Err(error) => return error == Errno::NOENT,
        };
        if !self.folders.contains_key(&watch) && self.folders.len() >= self.most_folders {
            let _ = inotify::remove_watch(&self.queue, watch);
            return false;
        }
        // A folder that was renamed keeps its watch. The root's watch reports its former id.
        self.folders.insert(watch, id.into());
        true
    }

    fn read_queue(&mut self, release: Release) -> Option<Vec<Box<str>>> {
        let mut changed = Vec::new();
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut events = inotify::Reader::new(&self.queue, &mut buffer);
        loop {
            let event = match events.next() {
                Ok(event) if !event.events().contains(ReadFlags::QUEUE_OVERFLOW) => event,
                Err(Errno::AGAIN) => return Some(changed),
                _ => return None,
            };
            let name = event.file_name().map(|name| name.to_string_lossy());
            if self.roots.contains(&event.wd()) {
                // Without a name, the event is about the root itself.
                let name = name?;
                changed.extend(match release {
                    Release::Before3008 => Some(name.into()),
                    Release::Since3008 => name.strip_suffix(".p").map(Box::from),
                });
            } else if event.events().contains(ReadFlags::IGNORED) {
                changed.extend(self.folders.remove(&event.wd()));
            } else if name.is_none_or(|name| name == "data.p") {
                changed.extend(self.folders.get(&event.wd()).cloned());
            }
        }
    }
}

impl DataWatch {
    pub fn start(layout: Layout) -> Self {
        let roots = identities(&layout);
        // A root that was gone for a moment has no watch, and may be back with the same identity.
        let is_whole = |inotify: &Inotify| inotify.roots.len() >= roots.iter().flatten().count();
        Self { inotify: Inotify::start(&layout).filter(is_whole), roots, layout }
    }

    /// Whether [`Self::changes`] will report this minion's next change. If not, compare its stamps.
    pub fn follow(&mut self, id: &str) -> bool {
        let Some(inotify) = &mut self.inotify else { return false };
        let is_watched = self.layout.release == Release::Since3008
            || inotify.add_folder(&self.layout.cachedir.join("minions").join(id), id);
        // A file that has another name can be written through that, in a folder without a watch.
        let has_one_name = |file: PathBuf| match file.symlink_metadata() {
            Ok(found) => found.is_file() && found.nlink() == 1,
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        };
        is_watched && self.layout.files(id).all(has_one_name)
    }

    /// The ids whose data may have changed since the last call. `None` if that is not known, after
    /// which this watch is of no further use.
    pub fn changes(&mut self) -> Option<Vec<Box<str>>> {
        (identities(&self.layout) == self.roots).then_some(())?;
        match &mut self.inotify {
            Some(inotify) => inotify.read_queue(self.layout.release),
            None => Some(Vec::new()),
        }
    }

    #[cfg(test)]
    pub fn stop_inotify(&mut self) {
        self.inotify = None;
    }
}

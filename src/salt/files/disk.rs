//! Reading and writing among the master's files.
//!
//! The gateway may be root while the master is not, so what it makes takes its folder's owner.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::path::Path;

use nix::errno::Errno;
use nix::unistd::Uid;
use serde_json::Value;

use crate::salt::wire::pack;

/// Turns "no such file" into `None`: the master removes files at any moment.
pub(crate) fn unless_absent<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error)
            if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) =>
        {
            Ok(None)
        }
        other => other.map(Some),
    }
}

/// The value of a `.p` file. A damaged one counts as absent, so that it does not fail a whole
/// listing.
pub(crate) fn read_packed(path: &Path) -> io::Result<Option<Value>> {
    read_packed_with(path, pack::decode)
}

pub(super) fn read_packed_with(
    path: &Path,
    decode: impl FnOnce(&[u8]) -> Result<Value, pack::PackError>,
) -> io::Result<Option<Value>> {
    let value = match unless_absent(fs::read(path)) {
        Ok(None) => return Ok(None),
        Ok(Some(bytes)) => decode(&bytes).map_err(io::Error::other),
        // A name in a list target can be too long for any file to have it.
        Err(error) if error.kind() == io::ErrorKind::InvalidFilename => return Ok(None),
        Err(error) if is_per_file_error(&error) => Err(error),
        Err(error) => return Err(error),
    };
    Ok(value.inspect_err(|error| tracing::warn!(path = &*path.to_string_lossy(), %error, "skipping a damaged file")).ok())
}

/// Whether the error concerns only one file, which can then be skipped. A lack of descriptors or
/// memory does not, and would make every file look absent.
pub(in crate::salt) fn is_per_file_error(error: &io::Error) -> bool {
    let errno = error.raw_os_error().map(Errno::from_raw);
    matches!(errno, Some(Errno::EISDIR | Errno::ELOOP | Errno::EACCES | Errno::EIO))
}

/// The names in a folder, each with its type; none if the folder is absent.
pub(crate) fn entries(dir: &Path) -> io::Result<Vec<(String, fs::FileType)>> {
    let mut found = Vec::new();
    for entry in unless_absent(fs::read_dir(dir))?.into_iter().flatten() {
        let Some(entry) = unless_absent(entry)? else { break };
        if let (Ok(name), Ok(kind)) = (entry.file_name().into_string(), entry.file_type()) {
            found.push((name, kind));
        }
    }
    Ok(found)
}

fn folder_of(path: &Path) -> io::Result<&Path> {
    path.parent().ok_or_else(|| io::Error::other("the path names no file"))
}

/// Gives `path` the owner of the folder that holds it.
pub(crate) fn adopt(path: &Path) -> io::Result<()> {
    if !Uid::effective().is_root() {
        return Ok(());
    }
    let folder = fs::metadata(folder_of(path)?)?;
    lchown(path, Some(folder.uid()), Some(folder.gid()))
}

pub(crate) fn create_dirs(dir: &Path) -> io::Result<()> {
    if dir.is_dir() {
        return Ok(());
    }
    create_dirs(folder_of(dir)?)?;
    match fs::create_dir(dir) {
        Err(_) if dir.is_dir() => Ok(()),
        created => created.and_then(|()| adopt(dir)),
    }
}

/// Replaces the file whole, so that no reader sees half of it.
pub(crate) fn write(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    let folder = folder_of(path)?;
    create_dirs(folder)?;
    let mut file = tempfile::Builder::new().prefix(".saltgate").tempfile_in(folder)?;
    file.write_all(bytes)?;
    file.as_file().set_permissions(Permissions::from_mode(mode))?;
    adopt(file.path())?;
    file.persist(path)?;
    Ok(())
}

/// A new file gets its folder's owner, so that a command run as root shuts nobody out of it.
pub(crate) fn open_to_append(path: &Path, mode: u32) -> io::Result<fs::File> {
    use std::os::unix::fs::OpenOptionsExt;
    let is_new = !path.exists();
    let file = fs::File::options().append(true).create(true).mode(mode).open(path)?;
    if is_new { adopt(&std::path::absolute(path)?).map(|()| file) } else { Ok(file) }
}

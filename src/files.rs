//! Reads the files that people hand to the program, and writes files whole or not at all.

use std::{
    fmt::Display,
    fs::{File, Permissions},
    io::{self, Read, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use serde::{Serialize, de::DeserializeOwned};

use crate::{chain::Genesis, crypto::SecretKey, encoding::from_json, text};

/// The limit for keys, member cards and settings.
pub(crate) const SMALL: u64 = 1 << 20;
/// The limit for genesis files, payment files and proofs.
pub(crate) const LARGE: u64 = 1 << 30;

/// A file, and what is wrong with it.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub(crate) struct FileError {
    path: PathBuf,
    cause: String,
}

impl FileError {
    pub fn new(path: &Path, cause: impl Display) -> Self {
        Self {
            path: path.into(),
            cause: cause.to_string(),
        }
    }
}

/// Reads UTF-8, or what a byte order mark announces, up to `limit_bytes`.
pub(crate) fn read_text(path: &Path, limit_bytes: u64) -> Result<String, FileError> {
    let mut bytes = Vec::new();
    (File::open(path).and_then(|file| file.take(limit_bytes + 1).read_to_end(&mut bytes)))
        .map_err(|error| FileError::new(path, format_args!("cannot read it: {error}")))?;
    if bytes.len() as u64 > limit_bytes {
        return Err(FileError::new(
            path,
            format_args!("it is over the limit of {} MiB", limit_bytes >> 20),
        ));
    }
    let text = text::decode(&bytes).map_err(|cause| FileError::new(path, cause))?;
    Ok(text.into_owned())
}

/// Reads JSON; an error names the field at fault.
pub(crate) fn read_json<T: DeserializeOwned>(
    path: &Path,
    limit_bytes: u64,
) -> Result<T, FileError> {
    from_json(&read_text(path, limit_bytes)?).map_err(|cause| FileError::new(path, cause))
}

pub(crate) fn read_genesis(path: &Path) -> Result<Genesis, FileError> {
    Genesis::parse(&read_text(path, LARGE)?)
        .map_err(|error| FileError::new(path, format_args!("not a valid genesis file: {error}")))
}

pub(crate) fn read_key(path: &Path) -> Result<SecretKey, FileError> {
    SecretKey::from_pem(&read_text(path, SMALL)?)
        .map_err(|error| FileError::new(path, format_args!("{error}; 'quorate key new' makes one")))
}

/// Creates a key file with mode 0600, and never overwrites anything.
pub(crate) fn write_key(path: &Path, key: &SecretKey) -> Result<(), FileError> {
    let pem = key.to_pem().map_err(|error| FileError::new(path, error))?;
    write(path, pem.as_bytes(), 0o600, false)
}

/// Creates or replaces a file, so that a crash leaves the old content or the new. It refuses to
/// replace a private key, which a slip in an `--out` would otherwise destroy.
pub(crate) fn write_atomic(path: &Path, bytes: impl AsRef<[u8]>) -> Result<(), FileError> {
    check_writable(path)?;
    write(path, bytes.as_ref(), 0o666, true)
}

/// As [`write_atomic`], for indented JSON.
pub(crate) fn write_json(path: &Path, value: &impl Serialize) -> Result<(), FileError> {
    let text = serde_json::to_string_pretty(value).map_err(|error| FileError::new(path, error))?;
    write_atomic(path, text + "\n")
}

/// Finds out early, before anything is paid, whether [`write_atomic`] is bound to fail.
pub(crate) fn check_writable(path: &Path) -> Result<(), FileError> {
    if path.exists() && !path.is_file() {
        return Err(FileError::new(
            path,
            "it is not a regular file; choose another name",
        ));
    }
    if read_key(path).is_ok() {
        return Err(FileError::new(
            path,
            "it holds a private key, which is never overwritten",
        ));
    }
    tempfile::tempfile_in(folder_of(path))
        .map(drop)
        .map_err(|error| cannot_write(path, &error))
}

fn folder_of(path: &Path) -> &Path {
    path.parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

fn cannot_write(path: &Path, error: &io::Error) -> FileError {
    match error.kind() {
        io::ErrorKind::AlreadyExists => {
            FileError::new(path, "it already exists, and is never overwritten")
        }
        io::ErrorKind::NotFound => FileError::new(path, "its folder does not exist"),
        _ => FileError::new(path, format_args!("cannot write it: {error}")),
    }
}

fn write(path: &Path, bytes: &[u8], mode: u32, replace: bool) -> Result<(), FileError> {
    let attempt = || {
        let folder = folder_of(path);
        let mut file = tempfile::Builder::new()
            .permissions(Permissions::from_mode(mode))
            .tempfile_in(folder)?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        if replace {
            file.persist(path)
        } else {
            file.persist_noclobber(path)
        }?;
        File::open(folder)?.sync_all()
    };
    attempt().map_err(|error| cannot_write(path, &error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_private_and_nothing_overwrites_it() {
        let folder = tempfile::tempdir().unwrap();
        let (path, key) = (folder.path().join("a.key"), SecretKey::from_seed([1; 32]));
        write_key(&path, &key).unwrap();
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        assert!(write_key(&path, &SecretKey::from_seed([2; 32])).is_err());
        assert!(write_atomic(&path, "a receipt").is_err());
        assert_eq!(read_key(&path).unwrap().public(), key.public());
    }

    #[test]
    fn text_is_decoded_by_its_byte_order_mark_and_damage_is_named() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("text");
        let read = |bytes: &[u8]| {
            write_atomic(&path, bytes).unwrap();
            read_text(&path, 8).map_err(|error| error.cause)
        };
        assert_eq!(read(b"\xef\xbb\xbfab").unwrap(), "ab");
        assert_eq!(read(b"\xff\xfea\0b\0").unwrap(), "ab");
        assert!(
            read(b"a\nb\xe9")
                .unwrap_err()
                .starts_with("line 2 is not UTF-8")
        );
        assert!(read(b"123456789").unwrap_err().contains("over the limit"));
    }
}

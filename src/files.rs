//! Reads the files that people hand to the program, and writes files whole or not at all.

use std::{
    fmt::Display,
    fs::{File, Permissions},
    io::{self, BufWriter, Read, Write},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Serialize, de::DeserializeOwned};
use tempfile::NamedTempFile;

use crate::{chain::Genesis, encoding::from_json, text};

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
    decode(path, &read_bytes(path, limit_bytes)?)
}

pub(crate) fn read_bytes(path: &Path, limit_bytes: u64) -> Result<Vec<u8>, FileError> {
    let mut bytes = Vec::new();
    (File::open(path).and_then(|file| file.take(limit_bytes + 1).read_to_end(&mut bytes)))
        .map_err(|error| FileError::new(path, format_args!("cannot read it: {error}")))?;
    if bytes.len() as u64 > limit_bytes {
        return Err(FileError::new(
            path,
            format_args!("it is over the limit of {} MiB", limit_bytes >> 20),
        ));
    }
    Ok(bytes)
}

fn decode(path: &Path, bytes: &[u8]) -> Result<String, FileError> {
    let text = text::decode(bytes).map_err(|cause| FileError::new(path, cause))?;
    Ok(text.into_owned())
}

/// Reads JSON; an error names the field at fault.
pub(crate) fn read_json<T: DeserializeOwned>(
    path: &Path,
    limit_bytes: u64,
) -> Result<T, FileError> {
    from_json(&read_text(path, limit_bytes)?).map_err(|cause| FileError::new(path, cause))
}

/// Parses TOML whose `format` must be 1. A later format is named as such, and not by its first
/// unknown field.
pub(crate) fn parse_toml<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    #[derive(serde::Deserialize)]
    struct Version {
        format: u32,
    }
    match from_toml(text)? {
        Version { format: 1 } => from_toml(text),
        Version { format } => Err(format!("format: this version reads format 1, not {format}")),
    }
}

/// Parses TOML, naming the line and the field at fault.
fn from_toml<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    let describe = |field: &str, error: &toml::de::Error| {
        let before = error
            .span()
            .filter(|span| span.end > 0)
            .and_then(|span| text.get(..span.start));
        let line = before.map(|before| format!("line {}: ", 1 + before.matches('\n').count()));
        format!("{}{field}{}", line.unwrap_or_default(), error.message())
    };
    let document = toml::Deserializer::parse(text).map_err(|error| describe("", &error))?;
    serde_path_to_error::deserialize(document).map_err(|error| {
        match error.path().to_string().as_str() {
            "." => error.inner().message().into(),
            path => describe(&format!("{path}: "), error.inner()),
        }
    })
}

pub(crate) fn read_genesis(path: &Path) -> Result<Genesis, FileError> {
    Genesis::parse(&read_text(path, LARGE)?)
        .map_err(|error| FileError::new(path, format_args!("not a valid genesis file: {error}")))
}

/// Reads a key's file, as text.
pub(crate) fn read_pem(path: &Path) -> Result<String, FileError> {
    let bytes = read_bytes(path, SMALL)?;
    if is_der(&bytes) {
        let cause =
            "it is in DER, and a key must be in PEM; convert it with 'openssl pkey -inform DER'";
        return Err(FileError::new(path, cause));
    }
    decode(path, &bytes)
}

/// Creates a file with mode 0600, and never overwrites anything.
pub(crate) fn create_private(path: &Path, text: &str) -> Result<(), FileError> {
    write(path, text.as_bytes(), 0o600, false)
}

/// Creates or replaces a file, so that a crash leaves the old content or the new. It refuses to
/// replace a private key, which a slip in an `--out` would otherwise destroy.
pub(crate) fn write_atomic(path: &Path, bytes: impl AsRef<[u8]>) -> Result<(), FileError> {
    check_writable(path)?;
    write(path, bytes.as_ref(), 0o666, true)
}

/// A file that is written bit by bit, and takes its name only once it is whole.
pub(crate) struct Draft {
    path: PathBuf,
    file: BufWriter<NamedTempFile>,
}

impl Draft {
    /// It will replace what is there, as [`write_atomic`] does.
    pub fn new(path: &Path) -> Result<Self, FileError> {
        check_writable(path)?;
        Self::with_mode(path, 0o666)
    }

    fn with_mode(path: &Path, mode: u32) -> Result<Self, FileError> {
        let file = tempfile::Builder::new()
            .permissions(Permissions::from_mode(mode))
            .tempfile_in(folder_of(path));
        Ok(Self {
            path: path.into(),
            file: BufWriter::with_capacity(
                64 << 10,
                file.map_err(|error| cannot_write(path, &error))?,
            ),
        })
    }

    pub fn finish(self) -> Result<(), FileError> {
        self.name(true)
    }

    fn name(self, may_replace: bool) -> Result<(), FileError> {
        let path = self.path;
        let attempt = || {
            let file = self.file.into_inner()?;
            file.as_file().sync_all()?;
            if may_replace {
                file.persist(&path)
            } else {
                file.persist_noclobber(&path)
            }?;
            File::open(folder_of(&path))?.sync_all()
        };
        attempt().map_err(|error| cannot_write(&path, &error))
    }
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file
            .write(bytes)
            .map_err(|error| io::Error::other(cannot_write(&self.path, &error)))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

/// As [`write_atomic`], for indented JSON.
pub(crate) fn write_json(path: &Path, value: &impl Serialize) -> Result<(), FileError> {
    write_atomic(path, json_text(path, value)?)
}

/// As [`write_json`], but it never overwrites anything.
pub(crate) fn create_json(path: &Path, value: &impl Serialize) -> Result<(), FileError> {
    write(path, json_text(path, value)?.as_bytes(), 0o666, false)
}

fn json_text(path: &Path, value: &impl Serialize) -> Result<String, FileError> {
    let text = serde_json::to_string_pretty(value).map_err(|error| FileError::new(path, error))?;
    Ok(text + "\n")
}

/// Makes others who would read, change and replace this file wait until the result is dropped.
/// Where the file cannot be opened or locked it does nothing, and reading will name any cause.
pub(crate) fn lock_for_update(path: &Path) -> Option<File> {
    while path.is_file() {
        let file = File::open(path).ok()?;
        file.lock().ok()?;
        // The last holder may have put another file in its place.
        if file.metadata().ok()?.ino() == path.metadata().ok()?.ino() {
            return Some(file);
        }
    }
    None
}

/// Whether two paths lead to one file, which need not exist yet.
pub(crate) fn is_same(a: &Path, b: &Path) -> bool {
    let resolve = |path: &Path| {
        let planned = || Some(folder_of(path).canonicalize().ok()?.join(path.file_name()?));
        path.canonicalize().ok().or_else(planned)
    };
    a == b || resolve(a).is_some_and(|a| Some(a) == resolve(b))
}

/// Finds out early, before anything is paid, whether [`write_atomic`] is bound to fail.
pub(crate) fn check_writable(path: &Path) -> Result<(), FileError> {
    if path.exists() && !path.is_file() {
        return Err(FileError::new(
            path,
            "it is not a regular file; choose another name",
        ));
    }
    if path.exists() && holds_key(path)? {
        return Err(FileError::new(
            path,
            "it holds a private key, which is never overwritten",
        ));
    }
    tempfile::tempfile_in(folder_of(path))
        .map(drop)
        .map_err(|error| cannot_write(path, &error))
}

/// Goes by the form alone, since a key may be encrypted, or of a kind that this program cannot use.
fn holds_key(path: &Path) -> Result<bool, FileError> {
    let mut bytes = Vec::new();
    (File::open(path).and_then(|file| file.take(SMALL).read_to_end(&mut bytes))).map_err(
        |error| {
            let cause =
                format!("it may hold a private key, and cannot be read to find out: {error}");
            FileError::new(path, cause)
        },
    )?;
    let opens_key = |line: &str| {
        let line = line.trim_start();
        (line.starts_with("----") && line.contains("PRIVATE KEY"))
            || line.starts_with("PuTTY-User-Key-File")
            || line.starts_with("AGE-SECRET-KEY-")
    };
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    let is_jwk = || {
        let json = serde_json::from_str::<serde_json::Value>(&text).unwrap_or_default();
        json["kty"].is_string() && json["d"].is_string()
    };
    // PEM without its first and last lines.
    let unarmoured = BASE64_STANDARD.decode(text.replace(char::is_whitespace, ""));
    Ok(is_der(&bytes)
        || text.split(['\n', '\r']).any(opens_key)
        || unarmoured.is_ok_and(|bytes| is_der(&bytes))
        || is_jwk())
}

/// PKCS#1, #8 and #12 and SEC 1 are each one ASN.1 sequence, which opens with a version or with the
/// sequence that names a cipher.
fn is_der(bytes: &[u8]) -> bool {
    matches!(
        bytes,
        [0x30, ..0x80, 0x02, ..]
            | [0x30, ..0x80, 0x30, _, 0x06, ..]
            | [0x30, 0x80, 0x02 | 0x30, ..]
            | [0x30, 0x81, _, 0x02 | 0x30, ..]
            | [0x30, 0x82, _, _, 0x02 | 0x30, ..]
    )
}

pub(crate) fn folder_of(path: &Path) -> &Path {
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
    let mut draft = Draft::with_mode(path, mode)?;
    draft
        .file
        .write_all(bytes)
        .map_err(|error| cannot_write(path, &error))?;
    draft.name(replace)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::crypto::SecretKey;

    #[test]
    fn a_key_is_private_and_nothing_overwrites_it() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.key");
        let pem = SecretKey::from_seed([1; 32]).to_pem().unwrap();
        create_private(&path, &pem).unwrap();
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        assert!(create_private(&path, "another").is_err());
        assert!(write_atomic(&path, "a receipt").is_err());
        assert_eq!(read_pem(&path).unwrap(), pem);
    }

    #[test]
    fn a_key_in_any_form_is_kept_and_a_mention_of_one_is_not() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        let pem = SecretKey::from_seed([1; 32]).to_pem().unwrap().to_string();
        let base64: String = pem.lines().filter(|line| !line.starts_with('-')).collect();
        let labelled = |label| pem.replace("PRIVATE KEY", label).into_bytes();
        let utf16 = format!("\u{feff}{pem}");
        for key in [
            BASE64_STANDARD.decode(&base64).unwrap(),
            // How OpenSSL opens an encrypted PKCS#8 key, and a PKCS#12 file.
            b"\x30\x81\x9b\x30\x57\x06\x09\x2a\x86\x48".to_vec(),
            b"\x30\x82\x03\x4e\x02\x01\x03\x30\x82".to_vec(),
            labelled("ENCRYPTED PRIVATE KEY"),
            labelled("OPENSSH PRIVATE KEY"),
            [labelled("CERTIFICATE"), labelled("RSA PRIVATE KEY")].concat(),
            utf16.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            br#"{"kty": "OKP", "crv": "Ed25519", "d": "AQ"}"#.to_vec(),
            base64.into_bytes(),
        ] {
            std::fs::write(&path, &key).unwrap();
            let refusal = write_atomic(&path, "a receipt").unwrap_err();
            assert!(refusal.cause.contains("holds a private key"), "{key:?}");
            assert_eq!(std::fs::read(&path).unwrap(), key);
        }
        for text in ["", "000,1\n", "1,-----BEGIN PRIVATE KEY-----\n", "[1]"] {
            std::fs::write(&path, text).unwrap();
            write_atomic(&path, "a receipt").unwrap();
        }
    }

    #[test]
    fn updates_at_the_same_moment_lose_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("tally");
        write_atomic(&path, "").unwrap();
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    let _lock = lock_for_update(&path);
                    write_atomic(&path, read_text(&path, SMALL).unwrap() + "|").unwrap();
                });
            }
        });
        assert_eq!(read_text(&path, SMALL).unwrap().len(), 8);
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

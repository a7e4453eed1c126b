//! A directory or a zip archive, as named files.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::Cursor;
use std::path::{Path, PathBuf};

use zip::{CompressionMethod, ZipArchive};

use super::source::{Source, excerpt};
use super::stated::Stated;
use crate::{Error, Result};

#[derive(Clone)]
pub(super) struct Folder {
    pub path: PathBuf,
    /// What its files are read with.
    stated: Stated,
    archive: Option<Archive>,
}

#[derive(Clone)]
struct Archive {
    source: Source,
    zip: ZipArchive<Cursor<Source>>,
    /// The folder within the archive: empty, or ending in a slash.
    prefix: String,
}

/// What file managers leave in folders.
fn is_litter(name: &str) -> bool {
    name.is_empty() || name.starts_with('.') || name == "__MACOSX"
}

pub(super) fn directory_of(file: &Path) -> &Path {
    file.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

impl Folder {
    pub fn directory(path: &Path, stated: Stated) -> Self {
        Self { path: path.into(), stated, archive: None }
    }

    /// The directory that holds `file`.
    pub fn around(file: &Path, stated: Stated) -> Self {
        Self::directory(directory_of(file), stated)
    }

    pub fn zip(source: &Source) -> Result<Self> {
        let zip = ZipArchive::new(Cursor::new(source.clone()))
            .map_err(|cause| source.error(format!("the zip archive is cut or damaged: {cause}")))?;
        let archive = Archive { source: source.clone(), zip, prefix: String::new() };
        Ok(Self { path: source.path.clone(), stated: source.stated, archive: Some(archive) })
    }

    pub fn parent(&self) -> Self {
        Self::around(&self.path, self.stated)
    }

    /// The files and folders directly inside: in an archive's own order, or else sorted.
    pub fn names(&self) -> Result<Vec<String>> {
        Ok(self.all_names()?.into_iter().filter(|name| !is_litter(name)).collect())
    }

    /// With the hidden ones.
    pub fn all_names(&self) -> Result<Vec<String>> {
        Ok(match &self.archive {
            Some(Archive { zip, prefix, .. }) => {
                let inside = zip.file_names().filter_map(|name| name.strip_prefix(prefix));
                let mut seen = std::collections::HashSet::new();
                let firsts = inside.filter_map(|name| name.split('/').next());
                firsts.filter(|name| seen.insert(*name)).map(Into::into).collect()
            }
            None => {
                let list = || self.path.read_dir()?.map(|entry| Ok(entry?.file_name())).collect();
                let listed: std::io::Result<Vec<_>> = list();
                let mut names = listed.map_err(|cause| Error::io(&self.path, cause))?;
                names.sort();
                names.into_iter().filter_map(|name| name.into_string().ok()).collect()
            }
        })
    }

    /// The folder called exactly `name`, if there is one.
    pub fn child(&self, name: &str) -> Option<Self> {
        let path = self.path.join(name);
        let Some(archive) = &self.archive else {
            return path.is_dir().then(|| Self::directory(&path, self.stated));
        };
        let prefix = format!("{}{name}/", archive.prefix);
        let exists = archive.zip.file_names().any(|name| name.starts_with(&prefix));
        exists.then(|| Self {
            path,
            stated: self.stated,
            archive: Some(Archive { prefix, ..archive.clone() }),
        })
    }

    pub fn has_file(&self, name: &str) -> bool {
        match &self.archive {
            Some(Archive { zip, prefix, .. }) => {
                zip.index_for_name(&format!("{prefix}{name}")).is_some()
            }
            None => self.path.join(name).metadata().is_ok_and(|about| !about.is_dir()),
        }
    }

    /// The file at the relative path `name`, unpacked. Its last part may differ in letter case or
    /// by a `.gz` ending, and either slash separates folders.
    pub fn find(&self, name: &str) -> Result<Option<Source>> {
        if self.has_file(name) {
            return self.read(name)?.gunzip().map(Some);
        }
        if let Some((first, rest)) = name.split_once(['/', '\\']) {
            let parts = rest.split(['/', '\\']).collect::<Vec<_>>();
            let (last, between) = parts.split_last().unwrap_or((&"", &[]));
            let step = |folder: Self, part: &&str| match *part {
                "." | "" => Some(folder),
                part => folder.child(part),
            };
            let inner = [first].iter().chain(between).try_fold(self.clone(), step);
            return inner.map_or(Ok(None), |inner| inner.find(last));
        }
        let plain = |name: &str| name.to_lowercase().trim_end_matches(".gz").to_owned();
        let wanted = plain(name);
        match self.names()?.iter().find(|known| plain(known) == wanted && self.has_file(known)) {
            Some(known) => self.read(known)?.gunzip().map(Some),
            None => Ok(None),
        }
    }

    /// Like [`find`](Self::find), for a file that must be there.
    pub fn open(&self, name: &str) -> Result<Source> {
        let missing = || self.error(format!("the file `{}` is missing", excerpt(name)));
        self.find(name)?.ok_or_else(missing)
    }

    /// The file called exactly `name`. An archive's member comes as it was put in, gzipped or not.
    pub fn read(&self, name: &str) -> Result<Source> {
        let path = self.path.join(name);
        let Some(Archive { source, zip, prefix }) = &self.archive else {
            return Ok(Source::open(&path)?.stating(self.stated));
        };
        let damaged =
            |cause: &dyn Display| Error::format(&path, format!("cannot be unpacked: {cause}"));
        let mut zip = zip.clone();
        let entry = zip.by_name(&format!("{prefix}{name}")).map_err(|cause| damaged(&cause))?;
        if entry.compression() != CompressionMethod::Stored {
            return Ok(Source::drain(&path, entry, |cause| damaged(&cause))?.stating(self.stated));
        }
        let part = source.part(&path, entry.data_start() as usize, entry.size() as usize);
        let part = part.ok_or_else(|| damaged(&"it reaches past the end of the archive"))?;
        let mut sum = flate2::Crc::new();
        sum.update(part.bytes());
        // PyTorch can be told to leave checksums at zero.
        if ![0, sum.sum()].contains(&entry.crc32()) {
            return Err(damaged(&"its checksum is wrong"));
        }
        Ok(part)
    }

    /// The folders directly inside, by name.
    pub fn children(&self) -> Result<BTreeMap<String, Self>> {
        let folders = self.names()?.into_iter().filter(|name| !self.has_file(name));
        Ok(folders.filter_map(|name| self.child(&name).map(|child| (name, child))).collect())
    }

    pub fn error(&self, problem: impl Display) -> Error {
        Error::format(&self.path, problem)
    }
}

//! Named data sets, fetched once into the cache.

mod catalog;
mod client;

use std::io::{self, Read};
use std::path::Path;

use sha2::{Digest, Sha256};

use super::folder::Folder;
use super::source::Source;
use super::{Dataset, atomic, identify, pickle};
use crate::{Error, Result};

/// How far the download of one file has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// The file's name.
    pub file: &'a str,
    /// The bytes received.
    pub done: u64,
    /// The file's size, if the host gives it.
    pub total: Option<u64>,
}

/// Loads a published data set: the built-in `cora`, `planetoid-cora`, `citeseer`, `pubmed`, `ogbn-arxiv`, `MUTAG`,
/// `tu:NAME` and others. An unknown name gives [`Error::NotFound`], which lists them.
///
/// Files that are not yet in the folder `datasets` of the cache (`FUSEGRAPH_CACHE`, or else
/// `fusegraph` in the user's cache) are downloaded, and `progress` is told of it. If
/// `FUSEGRAPH_MIRROR` holds the URL of a folder, they come from there. Needs the feature `download`.
pub fn load_named(name: &str, mut progress: impl FnMut(Progress)) -> Result<Dataset> {
    if name.eq_ignore_ascii_case("cora") {
        return super::cora();
    }
    let entry =
        catalog::find(name).ok_or_else(|| Error::not_found("data set", name, catalog::names()))?;
    let homeless = || Error::invalid("download", "there is no home folder; set FUSEGRAPH_CACHE");
    let cache = crate::cache::folder().ok_or_else(homeless)?.join("datasets");
    let mirror = std::env::var("FUSEGRAPH_MIRROR").ok().filter(|url| !url.is_empty());
    let base = mirror.unwrap_or(entry.base);
    for file in &entry.files {
        let (path, url) = (cache.join(file), format!("{}/{file}", base.trim_end_matches('/')));
        if path.exists() {
            let doubt = |why| Error::format(&path, format!("{why}; delete it to fetch it again"));
            check(file, &Source::open(&path)?).map_err(doubt)?;
            continue;
        }
        std::fs::create_dir_all(&cache).map_err(|cause| Error::io(&cache, cause))?;
        fetch(&url, &path, file, &mut progress)?;
    }
    super::load(cache.join(&entry.files[0]))
}

fn fetch(url: &str, path: &Path, file: &str, progress: &mut dyn FnMut(Progress)) -> Result<()> {
    let failed = |why: &dyn std::fmt::Display| {
        Error::io(
            path,
            io::Error::other(format!(
                "cannot download {url}: {why}. Fetch it elsewhere and put it at this path, or set \
             FUSEGRAPH_MIRROR to the URL of a folder that holds it"
            )),
        )
    };
    let answer = client::agent().and_then(|agent| agent.get(url).call());
    let body = answer.map_err(|cause| failed(&cause))?.into_body();
    let (total, mut reader) = (body.content_length(), body.into_reader());
    let staged = atomic::stage(path, |out| {
        let (mut done, mut chunk) = (0, vec![0; 1 << 16]);
        loop {
            progress(Progress { file, done, total });
            let len = match reader.read(&mut chunk) {
                Ok(0) => return Ok(()),
                Ok(len) => len,
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => continue,
                Err(cause) => {
                    return Err(failed(&format!("it broke off after {done} bytes ({cause})")));
                }
            };
            out.write_all(&chunk[..len]).map_err(|cause| Error::io(path, cause))?;
            done += len as u64;
        }
    })?;
    check(file, &Source::open(staged.draft())?).map_err(|why| failed(&why))?;
    staged.commit()
}

/// Compares the checksum, or without one, checks that the file is whole and of the right kind.
fn check(file: &str, source: &Source) -> Result<(), String> {
    let bytes = source.bytes();
    let is_archive = file.ends_with(".zip");
    let right_kind = if is_archive { bytes.starts_with(b"PK") } else { pickle::is_pickle(bytes) };
    if let Some(what) = identify::describe(bytes).filter(|_| !right_kind) {
        return Err(format!("this is {what}"));
    }
    match catalog::checksum(file) {
        Some(expected) => match format!("{:x}", Sha256::digest(bytes)) {
            found if found == expected => Ok(()),
            found => Err(format!("its SHA-256 checksum is {found}, not {expected}")),
        },
        None if is_archive && Folder::zip(source).is_ok() => Ok(()),
        None if !is_archive && right_kind && bytes.ends_with(b"b.") => Ok(()),
        None => Err("it is cut or damaged".into()),
    }
}

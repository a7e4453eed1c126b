//! Damaged input ends in a result or in an error that names a file, within the memory budget.
//!
//! `FUSEGRAPH_MUTATIONS` sets the number of tries for each sample.

use std::fs;

use fusegraph::{Device, Error, Result, Rng, io};

use crate::common::setting;
use crate::support::*;

/// Every test of this program fits in this, so it does not matter which of them run meanwhile.
fn limit_memory() {
    Device::cpu().set_memory_limit(Some("768MiB".parse().unwrap()));
}

fn mutate(bytes: &[u8], rng: &mut Rng) -> Vec<u8> {
    const NUMBERS: [u64; 7] = [0, 1, 255, 1 << 31, 1 << 40, 1 << 63, u64::MAX];
    const WORDS: [&str; 12] =
        ["\"", ",", "\n", "[", "(", "-", "#", " ", "é", "1e99", "9223372036854775807", "True"];
    let mut bytes = bytes.to_vec();
    // The header of a DGL graph file is mostly padding.
    let start = if bytes.len() > 4200 && rng.below(8) > 0 { 4096 } else { 0 };
    for _ in 0..1 + rng.below(3) {
        let at = (start + rng.below(bytes.len().saturating_sub(start).max(1))).min(bytes.len());
        let span = |len: usize| at..(at + len).min(bytes.len());
        let (range, new) = match rng.below(5) {
            0 => (span(1), vec![rng.bits() as u8]),
            1 => (span(1), vec![rng.below(4) as u8]),
            2 => (span(8), NUMBERS[rng.below(NUMBERS.len())].to_le_bytes().into()),
            3 => (span(rng.below(2)), WORDS[rng.below(WORDS.len())].into()),
            _ => (span(1 + rng.below(12)), Vec::new()),
        };
        bytes.splice(range, new);
    }
    bytes
}

/// Whether the input was refused.
fn refused<T>(result: Result<T>) -> bool {
    match result {
        Ok(_) => false,
        Err(Error::Format { .. } | Error::Io { .. } | Error::OutOfMemory { .. }) => true,
        Err(other) => panic!("an error that names no file: {other}"),
    }
}

#[test]
fn damaged_files() {
    limit_memory();
    let mut samples = Vec::new();
    for folder in ["fuzz/seeds/binary", "fuzz/seeds/edge_list", "conformance/cases/files"] {
        samples.extend(in_tests(folder).read_dir().unwrap().map(|entry| entry.unwrap().path()));
    }
    samples.retain(|path| path.is_file());
    samples.sort();
    for (seed, sample) in samples.iter().enumerate() {
        let (bytes, mut rng) = (fs::read(sample).unwrap(), Rng::new(seed as u64));
        let refusals = (0..setting("FUSEGRAPH_MUTATIONS", 200)).filter(|_| {
            with_file(mutate(&bytes, &mut rng), |path| {
                refused(io::load(&path)) & refused(io::load_tensors(&path))
            })
        });
        assert!(refusals.count() > 0, "no damage to {} was noticed", sample.display());
    }
}

#[test]
fn damaged_folders() {
    limit_memory();
    for (seed, name) in
        ["csv", "tu", "ogb", "ogb_hetero", "graphbolt", "planetoid", "tables"].iter().enumerate()
    {
        let (files, mut rng) = (seed_folder(name), Rng::new(seed as u64));
        let refusals = (0..3 * setting("FUSEGRAPH_MUTATIONS", 200)).filter(|_| {
            let (mut files, which) = (files.clone(), rng.below(files.len()));
            files[which].1 = mutate(&files[which].1, &mut rng);
            refused(load_folder(&files))
        });
        assert!(refusals.count() > 0, "no damage to {name} was noticed");
    }
}

#[test]
fn decompression_stops_at_the_budget() {
    limit_memory();
    let bomb = gzip(vec![b'0'; 16 << 20]).repeat(64);
    assert!(matches!(load_bytes(bomb), Err(Error::OutOfMemory { op: "decompress", .. })));
}

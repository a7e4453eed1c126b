//! DGL's graph and tensor files, `.npy`, `.npz`, and PyTorch's files with their pickles.
#![no_main]

use fusegraph::io;
use fusegraph_fuzz::{check, in_scratch};
use libfuzzer_sys::{Corpus, fuzz_target};

fuzz_target!(|data: &[u8]| -> Corpus {
    // Text has a target of its own.
    if !data.contains(&0) {
        return Corpus::Reject;
    }
    in_scratch(|folder| {
        let path = folder.join("input");
        std::fs::write(&path, data).unwrap();
        check(io::load(&path));
        check(io::load_subset(&path, &[1, 0]));
        check(io::load_tensors(&path));
        check(io::map_npy(&path));
    });
    Corpus::Keep
});

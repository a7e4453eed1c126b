//! Edge lists, and with them the text decoder, the row splitter and the cell parser.
#![no_main]

use fusegraph_fuzz::{check, in_scratch};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    in_scratch(|folder| {
        let path = folder.join("input");
        std::fs::write(&path, data).unwrap();
        check(fusegraph::io::load(&path));
    });
});

//! CSVDataset, GraphBolt, OGB, TU and Planetoid folders, and tables of nodes, edges and graphs.
//!
//! The input is a run of files, each a line with its name and then its content, with `BOUNDARY`
//! between them.
#![no_main]

use fusegraph_fuzz::{check, in_scratch};

const BOUNDARY: &[u8] = b"\n====";

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    in_scratch(|folder| {
        let mut rest = data;
        while !rest.is_empty() {
            let end = rest.windows(BOUNDARY.len()).position(|window| window == BOUNDARY);
            let file = &rest[..end.unwrap_or(rest.len())];
            rest = end.map_or(&[], |end| &rest[end + BOUNDARY.len()..]);
            let Some(line_end) = file.iter().position(|&byte| byte == b'\n') else { continue };
            let name = String::from_utf8_lossy(&file[..line_end]);
            if name.starts_with('/') || name.contains("..") {
                continue;
            }
            let path = folder.join(&*name);
            // A name that the system refuses only leaves the folder without that file.
            let _ = std::fs::create_dir_all(
                path.parent().filter(|_| !name.is_empty()).unwrap_or(folder),
            );
            let _ = std::fs::write(&path, &file[line_end + 1..]);
        }
        check(fusegraph::io::load(folder));
    });
});

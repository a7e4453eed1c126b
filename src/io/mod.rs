//! Reads and writes graph and tensor files.

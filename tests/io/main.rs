//! Reading and writing files.

#[path = "../common/mod.rs"]
mod common;

mod binary;
#[cfg(feature = "cli")]
mod commands;
mod csv_folders;
#[cfg(feature = "cli")]
mod downloads;
mod edge_lists;
mod folders;
mod mutations;
mod other_libraries;
mod plain_text;
mod published;
mod support;
mod tables;
mod xyz;

//! The `files` family.

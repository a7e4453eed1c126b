//! Opens what a command is given as FILE.

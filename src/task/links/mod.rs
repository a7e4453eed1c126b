//! Link prediction: which edges are held out, training on the others, ranks, and the best new links.

mod epochs;
mod held_out;
mod known;
mod ranks;
mod top;

pub use epochs::LinkEpochs;
pub use held_out::{Links, relations};
pub use known::Known;
pub use top::Ranking;

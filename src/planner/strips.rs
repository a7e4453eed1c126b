//! The route for all that a sweep cannot do. The edges are cut into strips of bounded length. An
//! edge network, or else dense operations, compute the values of a strip, which are then folded
//! into the results. Backward is a second such visit, which computes the values again.

use std::sync::{Arc, Mutex, PoisonError};

use super::network::Wiring;
use crate::backend::Capabilities;
use crate::ir::network::Room;
use crate::ir::{Side, Sink, Term, TermId, Terms, Visit};
use crate::shape::elements;
use crate::{DType, Result};

/// One visit, and how it runs.
#[derive(Debug)]
pub(crate) struct StripPass {
    pub visit: Visit,
    /// The error names the limit that leaves the visit to dense operations.
    pub network: Result<Wiring, String>,
    /// The edges in a strip.
    pub edges: usize,
    /// The elements that each of them takes at once.
    pub width: usize,
    /// By the results that have a gradient, followed by the tensors that want one.
    backward: Mutex<Vec<(Vec<bool>, Arc<StripPass>)>>,
    dtype: DType,
    capabilities: Capabilities,
}

#[derive(Debug)]
pub(crate) struct Strips {
    /// The plan's term for each of the forward visit's tensors.
    pub operands: Vec<TermId>,
    pub forward: Arc<StripPass>,
}

impl Strips {
    pub(super) fn new(
        terms: &Terms,
        results: &[(TermId, Sink)],
        dtype: DType,
        capabilities: Capabilities,
    ) -> Result<Self> {
        let (visit, operands) = Visit::new(terms, results, dtype)?;
        Ok(Self { operands, forward: StripPass::new(visit, dtype, &capabilities).into() })
    }
}

impl StripPass {
    /// The pass that gives the `wanted` tensors' gradients from those of the results that are
    /// `present`.
    pub fn backward(&self, present: &[bool], wanted: &[bool]) -> Result<Arc<Self>> {
        let key = [present, wanted].concat();
        let mut known = self.backward.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = known.iter().find(|known| known.0 == key) {
            return Ok(known.1.clone());
        }
        let visit = self.visit.gradient(present, wanted, self.dtype)?;
        let pass = Arc::new(Self::new(visit, self.dtype, &self.capabilities));
        known.push((key, pass.clone()));
        Ok(pass)
    }

    fn new(visit: Visit, dtype: DType, capabilities: &Capabilities) -> Self {
        let network = Wiring::new(&visit, dtype, capabilities);
        let (edges, width) = match (&network, capabilities.networks) {
            (Ok(wiring), Some(limits)) => {
                let stores = wiring.network.stores.iter();
                let width = stores.map(|store| match store.room {
                    Room::Strip => store.width(),
                    Room::Destinations => store.width().div_ceil(16),
                    Room::Total => store.width() / 16,
                    Room::Edges => 0,
                });
                let products = wiring.network.feeds[wiring.feeds.len()..].iter();
                let width = width.chain(products.map(|feed| feed.width)).sum();
                (limits.strip_edges(width, dtype.is_half() && capabilities.narrow_rows), width)
            }
            _ => {
                let width = most_alive(&visit);
                ((capabilities.chunk_elements / width.max(16)).max(1), width)
            }
        };
        Self {
            visit,
            network,
            edges,
            width,
            backward: Mutex::default(),
            dtype,
            capabilities: *capabilities,
        }
    }
}

/// The most elements for each edge that dense operations hold at once, if they run in order and
/// each value is dropped after its last use.
fn most_alive(visit: &Visit) -> usize {
    let (terms, roots) = (&visit.terms, visit.roots());
    let size = |term: &Term| {
        if term.side == Some(Side::Shared) { 0 } else { elements(&term.shape) as u128 }
    };
    let (ids, mut uses) = (terms.on_edges(&roots), terms.uses(&roots, Term::is_operand));
    let mut alive: u128 =
        ids.iter().map(|&id| &terms[id]).filter(|term| term.is_operand()).map(size).sum();
    let mut most = alive;
    for term in ids.iter().map(|&id| &terms[id]).filter(|term| !term.is_operand()) {
        alive += size(term);
        most = most.max(alive);
        for &arg in &term.args {
            uses[arg] -= 1;
            alive -= if uses[arg] == 0 { size(&terms[arg]) } else { 0 };
        }
    }
    most.try_into().unwrap_or(usize::MAX)
}

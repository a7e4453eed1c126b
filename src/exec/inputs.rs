//! The tensors, dropouts and lists of types that a call's terms name by number.

use smallvec::SmallVec;

use crate::ir::{End, Read, Side};
use crate::tensor::{Dropout, narrower};
use crate::{DType, Device, Error, Ids, Relation, Result, Tensor};

#[derive(Default)]
pub(crate) struct Inputs {
    pub(super) tensors: SmallVec<[Tensor; 4]>,
    /// Each way in which a tensor is read.
    pub(super) reads: SmallVec<[Read; 8]>,
    pub dropouts: Vec<Dropout>,
    /// Lists with a type for each edge.
    pub types: Vec<Ids>,
    /// The type of the call, if it is not to be that of its narrowest tensor.
    pub dtype: Option<DType>,
}

impl Inputs {
    /// For terms that have their numbers already, and whose rows have been checked.
    pub(super) fn numbered(tensors: &[Tensor], dropouts: &[Dropout], dtype: DType) -> Self {
        let (tensors, dropouts) = (tensors.into(), dropouts.into());
        Self { tensors, dropouts, dtype: Some(dtype), ..Self::default() }
    }

    /// Adds a tensor, unless it is there already.
    pub fn read(&mut self, side: Side, tensor: &Tensor) -> Read {
        let slot = self.tensors.iter().position(|known| known.is(tensor)).unwrap_or_else(|| {
            self.tensors.push(tensor.clone());
            self.tensors.len() - 1
        });
        let read = Read { side, slot, dtype: tensor.dtype(), tracked: tensor.is_tracked() };
        if !self.reads.contains(&read) {
            self.reads.push(read);
        }
        read
    }

    /// Adds a list of types, unless it is there already, and returns its number.
    pub fn list_of(&mut self, types: &Ids) -> usize {
        self.types.iter().position(|known| known.is(types)).unwrap_or_else(|| {
            self.types.push(types.clone());
            self.types.len() - 1
        })
    }

    /// The type of the call, and the one device of all the tensors.
    pub fn placement(&self, op: &'static str) -> Result<(DType, &Device)> {
        let problem = "the expression reads no floating-point tensor; convert one with `cast`";
        let first = self.tensors.iter().find(|tensor| tensor.dtype().is_float());
        let first = first.ok_or_else(|| Error::dtype(op, problem))?;
        let mut narrowest = self.dtype.unwrap_or(first.dtype());
        for tensor in &self.tensors {
            if tensor.dtype().is_float() {
                narrowest = narrower(op, narrowest, tensor.dtype())?;
            }
            first.device().require_same(op, tensor.device())?;
        }
        Ok((self.dtype.unwrap_or(narrowest), first.device()))
    }

    /// Checks that every tensor has a row for each node or edge.
    pub fn check_rows(&self, op: &'static str, relation: &Relation) -> Result<()> {
        for &Read { side, slot, .. } in &self.reads {
            let (count, what) = match side {
                Side::Node(End::Src) => (relation.num_src(), "source nodes"),
                Side::Node(End::Dst) => (relation.num_dst(), "destination nodes"),
                Side::Edge => (relation.topology.stored_edges(op)?, "edges"),
                Side::Shared => continue,
            };
            let (shape, call) = (self.tensors[slot].shape(), side.name());
            if shape[0] != count {
                let problem = format!(
                    "`{call}` needs a row for each of the {count} {what} of {relation}, not shape {shape:?}"
                );
                return Err(Error::shape(op, problem));
            }
        }
        for types in &self.types {
            let (count, given) = (relation.topology.stored_edges(op)?, types.len());
            if given != count {
                let problem =
                    format!("there are {given} types for the {count} edges of {relation}");
                return Err(Error::shape(op, problem));
            }
        }
        Ok(())
    }
}

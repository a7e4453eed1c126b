//! Edges from tensors and back. Edges that are on a GPU stay there.

use super::relation::Relation;
use crate::tensor::narrow_ids;
use crate::topology::{Topology, check_count, check_lengths};
use crate::{DType, Device, End, Error, Ids, Result, Tensor};

const OP: &str = "graph";

/// A relation's sources and destinations: equally long vectors of `i32`, `u32`, `i64` or
/// `u64` on one device.
#[derive(Debug)]
pub(super) struct EdgeTensors([Tensor; 2]);

impl EdgeTensors {
    pub fn new(src: &Tensor, dst: &Tensor) -> Result<Self> {
        src.device().require_same(OP, dst.device())?;
        let [src, dst] = [src, dst].map(|ids| match (ids.dtype(), ids.shape()) {
            (dtype, _) if dtype.is_float() || dtype == DType::Bool => {
                Err(Error::dtype(OP, format!("node ids are integers, not {dtype}")))
            }
            (dtype, [_]) if dtype.size() < 4 => ids.cast(DType::I32),
            (_, [_]) => Ok(ids.clone()),
            (_, shape) => {
                Err(Error::shape(OP, format!("node ids are a vector, not of shape {shape:?}")))
            }
        });
        let ends = [src?, dst?];
        check_lengths(ends[0].len(), ends[1].len()).map(|()| Self(ends))
    }

    /// The GPU that checks and keeps the edges, if they are on one.
    pub fn builder(&self) -> Option<&Device> {
        Some(self.0[0].device()).filter(|device| device.capabilities().builds_structure)
    }

    /// Checks the edges on the host, which also finds the words for an id that is out of range.
    pub fn on_host(&self, [num_src, num_dst]: [usize; 2]) -> Result<Topology> {
        let [src, dst] = End::BOTH.map(|end| {
            let ids = &self.0[end as usize];
            match ids.dtype() {
                DType::U64 => narrow_ids(OP, end.name(), &ids.to_vec::<u64>()?),
                _ => narrow_ids(OP, end.name(), &ids.cast(DType::I64)?.to_vec::<i64>()?),
            }
        });
        Topology::new(num_src, num_dst, src?, dst?)
    }

    /// Checks relations between the same nodes on their common GPU, with one read-back for all.
    pub fn on_device(
        device: &Device,
        counts: [usize; 2],
        all: &[&Self],
    ) -> Result<Vec<Result<Topology>>> {
        counts.iter().try_for_each(|&count| check_count("nodes", count))?;
        if counts.contains(&0) {
            return Ok(all.iter().map(|edges| edges.on_host(counts)).collect());
        }
        let views: Vec<_> =
            all.iter().map(|edges| edges.0.each_ref().map(Tensor::as_ends)).collect();
        let surveyed = Topology::surveyed(device, counts, &views)?.into_iter().zip(all);
        Ok(surveyed.map(|(own, edges)| own.map_or_else(|| edges.on_host(counts), Ok)).collect())
    }
}

impl Relation {
    /// Like [`new`](Self::new), from two vectors of integers. If they are on a GPU, the edges are
    /// checked, sorted and kept there, and only the verdict comes back to the host.
    pub fn from_tensors(
        num_src: usize,
        num_dst: usize,
        src: &Tensor,
        dst: &Tensor,
    ) -> Result<Self> {
        let (edges, counts) = (EdgeTensors::new(src, dst)?, [num_src, num_dst]);
        let surveyed =
            edges.builder().map(|device| EdgeTensors::on_device(device, counts, &[&edges]));
        let topology = surveyed.transpose()?.and_then(|mut all| all.pop());
        topology.unwrap_or_else(|| edges.on_host(counts)).map(Self::unnamed)
    }

    /// The sources and the destinations as `i64` vectors on `device`.
    pub fn to_tensors(&self, device: &Device) -> Result<(Tensor, Tensor)> {
        self.topology.stored_edges("to_tensors")?;
        let [src, dst] =
            self.topology.ends_on(device)?.map(|ids| Ids::resident(ids).to_tensor(device));
        Ok((src?, dst?))
    }

    /// The degree of each node at `end`, as an `i64` vector on `device`.
    pub fn degrees(&self, end: End, device: &Device) -> Result<Tensor> {
        self.degrees_on(end, DType::F64, device)?.cast(DType::I64)
    }
}

//! The processes that train together: several under MPI, and else one.

use crate::nn::{ParamGradients, Params};
use crate::{Ids, Result};

#[cfg(feature = "mpi")]
use crate::cluster::Cluster;

/// Stands in where MPI is not built in. There is never a value of it.
#[cfg(not(feature = "mpi"))]
#[derive(Debug)]
pub enum Cluster {}

#[derive(Debug, Default)]
pub struct Team(pub Option<Cluster>);

/// Calls the cluster if there is one, and else gives what a single process has.
macro_rules! or_alone {
    ($team:expr, |$cluster:ident| $together:expr, $alone:expr) => {
        match $team {
            #[cfg(feature = "mpi")]
            Some($cluster) => $together,
            _ => $alone,
        }
    };
}

impl Team {
    pub fn is_alone(&self) -> bool {
        self.0.is_none()
    }

    /// Whether this process prints and saves.
    pub fn leads(&self) -> bool {
        or_alone!(&self.0, |cluster| cluster.rank() == 0, true)
    }

    pub fn separate_dropout(&self, mut params: Params) -> Params {
        let _own = &mut params;
        or_alone!(&self.0, |cluster| cluster.separate_dropout(_own), ());
        params
    }

    pub fn shard(&self, ids: &Ids) -> Ids {
        or_alone!(&self.0, |cluster| cluster.shard(ids), ids.clone())
    }

    pub fn sum(&self, value: f64) -> f64 {
        or_alone!(&self.0, |cluster| cluster.sum(&[value])[0], value)
    }

    pub fn sum_each(&self, values: Vec<f64>) -> Vec<f64> {
        or_alone!(&self.0, |cluster| cluster.sum(&values), values)
    }

    pub fn average(&self, gradients: ParamGradients, _count: usize) -> Result<ParamGradients> {
        or_alone!(&self.0, |cluster| cluster.average(gradients, _count), Ok(gradients))
    }

    pub fn finish(self) {
        or_alone!(self.0, |cluster| cluster.finish(), ());
    }
}

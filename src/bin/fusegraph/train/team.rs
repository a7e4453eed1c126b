//! The processes of a job: several under `mpirun`, and else one.

#[cfg(feature = "mpi")]
use fusegraph::cluster::Cluster;
use fusegraph::nn::{ParamGradients, Params};
use fusegraph::{Ids, Result};

/// Stands in where MPI is not built in. There is never a value of it.
#[cfg(not(feature = "mpi"))]
enum Cluster {}

pub struct Team(Option<Cluster>);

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
    pub fn join() -> crate::Result<Self> {
        let size = |name| std::env::var(name).ok()?.parse::<usize>().ok();
        if ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"]
            .into_iter()
            .filter_map(size)
            .all(|size| size < 2)
        {
            return Ok(Self(None));
        }
        #[cfg(feature = "mpi")]
        return Ok(Self(Some(Cluster::join()?)));
        #[cfg(not(feature = "mpi"))]
        Err("this is one of several processes, but fusegraph was built without `--features mpi`"
            .into())
    }

    pub fn is_alone(&self) -> bool {
        self.0.is_none()
    }

    /// Whether this process prints and saves.
    pub fn leads(&self) -> bool {
        or_alone!(&self.0, |cluster| cluster.rank() == 0, true)
    }

    pub fn local_rank(&self) -> usize {
        or_alone!(&self.0, |cluster| cluster.local_rank(), 0)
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

    pub fn average(&self, gradients: ParamGradients, _count: usize) -> Result<ParamGradients> {
        or_alone!(&self.0, |cluster| cluster.average(gradients, _count), Ok(gradients))
    }

    pub fn finish(self) {
        or_alone!(self.0, |cluster| cluster.finish(), ());
    }
}

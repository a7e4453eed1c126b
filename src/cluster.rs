//! Data-parallel training over MPI. Start the program with `mpirun`.
//!
//! ```no_run
//! # use fusegraph::{Device, Ids, Tensor, cluster::Cluster, nn::*, optim::Optimizer};
//! # fn loss(_: &Pass, _: &Ids) -> fusegraph::Result<Tensor> { unreachable!() }
//! # let (batch, mut adam) = (Ids::new(&[0])?, Optimizer::adam(0.01));
//! let cluster = Cluster::join()?;
//! let mut params = Params::new(&Device::cuda(cluster.local_rank())?, 0)?;
//! cluster.separate_dropout(&mut params);
//!
//! let (pass, own) = (params.train()?, cluster.shard(&batch));
//! let loss = loss(&pass, &own)?;
//! adam.step(&mut params, cluster.average(pass.backward(&loss)?, own.len())?)?;
//! cluster.finish();
//! # Ok::<(), fusegraph::Error>(())
//! ```

use std::mem::ManuallyDrop;

use mpi::collective::SystemOperation;
use mpi::environment::Universe;
use mpi::traits::{Communicator, CommunicatorCollectives};

use crate::nn::{ParamGradients, Params};
use crate::{DType, Device, Error, Ids, Result, Tensor};

/// This process's place in an MPI job.
///
/// A process that ends without [`finish`](Self::finish), as after an error, makes `mpirun` end the
/// whole job rather than leave the others waiting.
pub struct Cluster {
    universe: ManuallyDrop<Universe>,
    local_rank: usize,
}

impl Cluster {
    /// Joins the job. A process can do so once.
    pub fn join() -> Result<Self> {
        let joined = mpi::initialize_with_threading(mpi::Threading::Funneled);
        let (universe, _) =
            joined.ok_or_else(|| Error::invalid("cluster", "this process has already joined"))?;
        let local_rank = universe.world().split_shared(0).rank() as usize;
        Ok(Self { universe: ManuallyDrop::new(universe), local_rank })
    }

    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        self.universe.world().rank() as usize
    }

    /// The number of processes.
    pub fn size(&self) -> usize {
        self.universe.world().size() as usize
    }

    /// This process's number on its machine: the GPU to open.
    pub fn local_rank(&self) -> usize {
        self.local_rank
    }

    /// Gives this process dropout masks of its own. Initial values stay those of the seed.
    pub fn separate_dropout(&self, params: &mut Params) {
        params.stream = self.rank() as u64;
    }

    /// This process's share of a batch that all processes know. Shares differ by at most one id;
    /// with an empty one, pass `Pass::zero_gradients` to [`average`](Self::average).
    pub fn shard(&self, ids: &Ids) -> Ids {
        Ids::trusted(
            ids.values().iter().skip(self.rank()).step_by(self.size()).copied().collect::<Vec<_>>(),
        )
    }

    /// Each value summed over all processes.
    pub fn sum(&self, values: &[f64]) -> Vec<f64> {
        let mut sums = vec![0.0; values.len()];
        for (own, sums) in values.chunks(1 << 30).zip(sums.chunks_mut(1 << 30)) {
            self.universe.world().all_reduce_into(own, sums, SystemOperation::sum());
        }
        sums
    }

    /// The mean of all processes' gradients, each weighted by the `count` of examples that its
    /// mean loss covered: the gradient of the joined batch. Running statistics stay local.
    pub fn average(&self, mut gradients: ParamGradients, count: usize) -> Result<ParamGradients> {
        let mut weighted = vec![count as f64];
        for gradient in gradients.values.iter().flatten() {
            let values = gradient.to(&Device::cpu())?.cast(DType::F64)?.to_vec::<f64>()?;
            weighted.extend(values.iter().map(|value| value * count as f64));
        }
        let sums = self.sum(&weighted);
        let mut means = sums[1..].iter().map(|sum| sum / sums[0].max(1.0));
        for gradient in gradients.values.iter_mut().flatten() {
            let mean = Tensor::from_vec(
                means.by_ref().take(gradient.len()).collect(),
                gradient.shape(),
                &Device::cpu(),
            )?;
            *gradient = mean.cast(gradient.dtype())?.to(gradient.device())?.marked_as_gradient();
        }
        Ok(gradients)
    }

    /// Leaves the job in good order. Every process must call it.
    pub fn finish(self) {
        drop(ManuallyDrop::into_inner(self.universe));
    }
}

impl std::fmt::Debug for Cluster {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Cluster").finish_non_exhaustive()
    }
}

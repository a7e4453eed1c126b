//! Interatomic potentials: models of each atom's energy, whose gradient gives the forces.

use super::{Activation, Embedding, ExprModule, Linear, Mlp, Module, Pass, Scope};
use crate::geometry::{Neighbors, RadialBasis, cosine_cutoff};
use crate::{Expr, Ids, Reduce, Result, Tensor, u};

fn two_layers(widths: [usize; 3], activation: Activation, scope: Scope) -> Result<Mlp> {
    Mlp::builder(widths[0], widths[2]).hidden(vec![widths[1]]).activation(activation).build(scope)
}

/// SchNet (Schütt et al. 2017). Each layer sums the neighbours' features through a filter that a
/// network computes from the distance.
#[derive(Clone, Debug)]
pub struct SchNet {
    cutoff: f64,
    basis: RadialBasis,
    embedding: Embedding,
    /// Each layer's projection, filter and update.
    layers: Vec<(Linear, Mlp, Mlp)>,
    output: Mlp,
}

builder! {
    /// Starts a model whose atoms feel those that are nearer than `cutoff`.
    SchNet::builder(cutoff: f64) -> SchNetBuilder {
        /// The features of an atom.
        width: usize = 128,
        /// How many times messages are passed.
        layers: usize = 3,
        /// How many Gaussians describe a distance.
        basis: usize = 50,
        /// All species are below this.
        species: usize = 119,
        /// What follows the hidden linear layers. It should be smooth.
        activation: Activation = Activation::ShiftedSoftplus,
    }
}

impl SchNetBuilder {
    /// Adds the parameters to `scope`.
    pub fn build(self, mut scope: Scope) -> Result<SchNet> {
        let Self { cutoff, width, basis, activation, .. } = self;
        let layer = |index: usize| {
            let mut scope = scope.scope(&format!("interactions.{index}"));
            Ok((
                Linear::builder(width, width).bias(false).build(scope.scope("project"))?,
                two_layers([basis, width, width], activation, scope.scope("filter"))?,
                two_layers([width; 3], activation, scope.scope("update"))?,
            ))
        };
        Ok(SchNet {
            cutoff,
            layers: (0..self.layers).map(layer).collect::<Result<_>>()?,
            basis: RadialBasis::gaussian(basis, cutoff, scope.dtype(), scope.device())?,
            embedding: Embedding::new(self.species, width, scope.scope("embedding"))?,
            output: two_layers([width, width.div_ceil(2), 1], activation, scope.scope("output"))?,
        })
    }
}

impl SchNet {
    /// The `[atoms, 1]` energies. `neighbors` must hold all pairs within the cutoff; further ones
    /// add nothing.
    pub fn forward(
        &self,
        pass: &Pass,
        neighbors: &Neighbors,
        species: &Ids,
        positions: &Tensor,
    ) -> Result<Tensor> {
        let length = neighbors.vectors_within(self.cutoff, positions)?.norm();
        let (basis, fade) = (self.basis.expand(length.clone()), cosine_cutoff(length, self.cutoff));
        let mut features = self.embedding.forward(pass, species)?;
        for (project, filter, update) in &self.layers {
            let filter = filter.forward_expr(pass, basis.clone())? * fade.clone();
            let message = u(&project.forward(pass, &features)?) * filter;
            let sums = neighbors.relation().update_all(message, Reduce::Sum)?;
            features = update.forward(pass, &sums)?.add_reusing(&features)?;
        }
        self.output.forward(pass, &features)
    }
}

/// PaiNN (Schütt et al. 2021). Beside its scalar features, each atom has vectors that turn with the
/// molecule, so the model sees angles.
#[derive(Clone, Debug)]
pub struct Painn {
    cutoff: f64,
    basis: RadialBasis,
    embedding: Embedding,
    layers: Vec<PainnLayer>,
    output: Mlp,
}

#[derive(Clone, Debug)]
struct PainnLayer {
    gates: Mlp,
    /// For the scalars, the edge's direction and the source's vectors.
    filters: [Linear; 3],
    mix: Linear,
    update: Mlp,
}

builder! {
    /// Starts a model whose atoms feel those that are nearer than `cutoff`.
    Painn::builder(cutoff: f64) -> PainnBuilder {
        /// The scalars of an atom, and its vectors.
        width: usize = 128,
        /// How many times messages are passed.
        layers: usize = 3,
        /// How many Bessel functions describe a distance.
        basis: usize = 20,
        /// All species are below this.
        species: usize = 119,
    }
}

impl PainnBuilder {
    /// Adds the parameters to `scope`.
    pub fn build(self, mut scope: Scope) -> Result<Painn> {
        let Self { cutoff, width, basis, .. } = self;
        let silu = Activation::Silu;
        let times = |count: usize| width.saturating_mul(count);
        let layer = |index: usize| {
            let mut scope = scope.scope(&format!("interactions.{index}"));
            let [a, b, c] = [0, 1, 2].map(|at| {
                Linear::builder(basis, width).build(scope.scope(&format!("filters.{at}")))
            });
            Ok(PainnLayer {
                filters: [a?, b?, c?],
                gates: two_layers([width, width, times(3)], silu, scope.scope("gates"))?,
                mix: Linear::builder(width, times(2)).bias(false).build(scope.scope("mix"))?,
                update: two_layers([times(2), width, times(3)], silu, scope.scope("update"))?,
            })
        };
        Ok(Painn {
            cutoff,
            layers: (0..self.layers).map(layer).collect::<Result<_>>()?,
            basis: RadialBasis::bessel(basis, cutoff, scope.dtype(), scope.device())?,
            embedding: Embedding::new(self.species, width, scope.scope("embedding"))?,
            output: two_layers([width, width.div_ceil(2), 1], silu, scope.scope("output"))?,
        })
    }
}

impl Painn {
    /// The `[atoms, 1]` energies, as for [`SchNet::forward`].
    pub fn forward(
        &self,
        pass: &Pass,
        neighbors: &Neighbors,
        species: &Ids,
        positions: &Tensor,
    ) -> Result<Tensor> {
        self.output.forward(pass, &self.features(pass, neighbors, species, positions)?.0)
    }

    /// The `[atoms, width]` scalars and the `[atoms, 3, width]` vectors that the last layer gives.
    pub fn features(
        &self,
        pass: &Pass,
        neighbors: &Neighbors,
        species: &Ids,
        positions: &Tensor,
    ) -> Result<(Tensor, Tensor)> {
        let gap = neighbors.vectors_within(self.cutoff, positions)?;
        let length = gap.clone().norm();
        let direction = (gap / length.clone().maximum(1e-9 * self.cutoff)).reshape(&[3, 1]);
        let (basis, fade) = (self.basis.expand(length.clone()), cosine_cutoff(length, self.cutoff));
        let mut scalars = self.embedding.forward(pass, species)?;
        let (atoms, width) = (species.len(), scalars.shape()[1]);
        let mut vectors = Tensor::zeros(&[atoms, 3, width], scalars.dtype(), scalars.device())?;
        for layer in &self.layers {
            let gates = layer.gates.forward(pass, &scalars)?.split(1, &[width; 3])?;
            let [own, along, turned] = [0, 1, 2].map(|at| -> Result<Expr> {
                Ok(u(&gates[at])
                    * layer.filters[at].forward_expr(pass, basis.clone())?
                    * fade.clone())
            });
            let arrows = direction.clone() * along? + u(&vectors) * turned?;
            let sums = neighbors
                .relation()
                .update_many([own?, arrows].map(|own| (own, Some(Reduce::Sum))))?;
            (scalars, vectors) =
                layer.update(pass, &scalars.add(&sums[0])?, &vectors.add(&sums[1])?)?;
        }
        Ok((scalars, vectors))
    }
}

impl PainnLayer {
    /// Lets each atom's scalars and vectors act on each other.
    fn update(&self, pass: &Pass, scalars: &Tensor, vectors: &Tensor) -> Result<(Tensor, Tensor)> {
        let (atoms, width) = (scalars.shape()[0], scalars.shape()[1]);
        let mixed = self.mix.forward(pass, vectors)?.split(2, &[width; 2])?;
        // The small addend keeps the derivatives finite where a vector is zero.
        let lengths =
            mixed[1].widened()?.square()?.sum(1)?.add(1e-8)?.sqrt()?.cast(scalars.dtype())?;
        let gates = self
            .update
            .forward(pass, &Tensor::concat(&[scalars, &lengths], 1)?)?
            .split(1, &[width; 3])?;
        let overlaps = mixed[0].mul(&mixed[1])?.sum(1)?;
        Ok((
            gates[1].mul(&overlaps)?.add_reusing(&gates[0])?.add_reusing(scalars)?,
            mixed[0].mul(&gates[2].reshape(&[atoms, 1, width])?)?.add_reusing(vectors)?,
        ))
    }
}

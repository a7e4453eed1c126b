//! Layers that treat each row alone, and the normalisations.

use super::{Init, Param, Pass, Scope};
use crate::{Error, Expr, Ids, Reduce, Relation, Result, Tensor, shared};

/// What the normalisations add to a variance.
const EPSILON: f64 = 1e-5;

/// A function of one tensor, with or without parameters. Closures are modules too.
pub trait Module: Send + Sync {
    /// Applies it.
    fn forward(&self, pass: &Pass, input: &Tensor) -> Result<Tensor>;
}

impl<F: Fn(&Pass, &Tensor) -> Result<Tensor> + Send + Sync> Module for F {
    fn forward(&self, pass: &Pass, input: &Tensor) -> Result<Tensor> {
        self(pass, input)
    }
}

/// A function of each edge's value, which gives what [`Module::forward`] would give on a tensor of
/// those values, without that tensor. Closures are such functions too.
///
/// As in any expression, shapes broadcast, and are checked when it runs.
pub trait ExprModule: Send + Sync {
    /// Applies it.
    fn forward_expr(&self, pass: &Pass, input: Expr) -> Result<Expr>;
}

impl<F: Fn(&Pass, Expr) -> Result<Expr> + Send + Sync> ExprModule for F {
    fn forward_expr(&self, pass: &Pass, input: Expr) -> Result<Expr> {
        self(pass, input)
    }
}

/// `x weight' + bias`, with `weight` of shape `[out_width, in_width]`.
#[derive(Clone, Debug)]
pub struct Linear {
    pub(super) weight: Param,
    pub(super) bias: Option<Param>,
}

builder! {
    /// Starts a layer from `in_width` to `out_width` features.
    Linear::builder(in_width: usize, out_width: usize) -> LinearBuilder {
        /// Whether to add a bias.
        bias: bool = true,
        /// The weight's initial values, with a zero bias. `None` is PyTorch's rule for both.
        init: Option<Init> = None,
    }
}

impl LinearBuilder {
    /// Adds `weight` and `bias` to `scope`.
    pub fn build(self, mut scope: Scope) -> Result<Linear> {
        let default = Init::by_fan_in(self.in_width);
        let weight = scope.param(
            "weight",
            &[self.out_width, self.in_width],
            self.init.unwrap_or(default),
        )?;
        let bias_init = self.init.map_or(default, |_| Init::Constant(0.0));
        Ok(Linear {
            weight,
            bias: self
                .bias
                .then(|| scope.param("bias", &[self.out_width], bias_init))
                .transpose()?,
        })
    }
}

impl Module for Linear {
    fn forward(&self, pass: &Pass, input: &Tensor) -> Result<Tensor> {
        let weight = pass.get(self.weight)?;
        if let [to, from] = *weight.shape()
            && input.shape().last() != Some(&from)
        {
            let problem =
                format!("a layer from {from} to {to} features was given shape {:?}", input.shape());
            return Err(Error::shape("Linear", problem));
        }
        add_bias(pass, input.matmul(&weight.t()?)?, self.bias)
    }
}

impl ExprModule for Linear {
    fn forward_expr(&self, pass: &Pass, input: Expr) -> Result<Expr> {
        let product = input.matmul(&pass.get(self.weight)?.t()?);
        self.bias.into_iter().try_fold(product, |sum, bias| Ok(sum + shared(pass.get(bias)?)))
    }
}

/// Adds a bias that has as many elements as the last axes of `output`.
pub(super) fn add_bias(pass: &Pass, output: Tensor, bias: Option<Param>) -> Result<Tensor> {
    bias.into_iter().try_fold(output, |output, bias| output.add_reusing(pass.get(bias)?))
}

/// A trainable row for each id.
#[derive(Clone, Debug)]
pub struct Embedding {
    weight: Param,
}

impl Embedding {
    /// Adds a standard normal `weight` of shape `[count, width]` to `scope`.
    pub fn new(count: usize, width: usize, mut scope: Scope) -> Result<Self> {
        Ok(Self { weight: scope.param("weight", &[count, width], Init::Normal(1.0))? })
    }

    /// The rows of `ids`.
    pub fn forward(&self, pass: &Pass, ids: &Ids) -> Result<Tensor> {
        pass.get(self.weight)?.gather(ids)
    }
}

/// Normalises the last axis of each row.
#[derive(Clone, Debug)]
pub struct LayerNorm {
    weight: Param,
    bias: Param,
}

impl LayerNorm {
    /// Adds `weight` and `bias` to `scope`.
    pub fn new(width: usize, mut scope: Scope) -> Result<Self> {
        let weight = scope.param("weight", &[width], Init::Constant(1.0))?;
        Ok(Self { weight, bias: scope.param("bias", &[width], Init::Constant(0.0))? })
    }

    fn width(&self, pass: &Pass, op: &'static str, input: &Tensor) -> Result<usize> {
        let width = pass.get(self.weight)?.len();
        if input.shape().last() != Some(&width) {
            return Err(Error::shape(
                op,
                format!("the layer is {width} wide, but its input has shape {:?}", input.shape()),
            ));
        }
        Ok(width)
    }

    fn scale(&self, pass: &Pass, centered: &Tensor, variance: &Tensor) -> Result<Tensor> {
        let normalised = centered.div(&variance.add(EPSILON)?.sqrt()?)?;
        add_bias(pass, normalised.mul(pass.get(self.weight)?)?, Some(self.bias))
    }
}

impl Module for LayerNorm {
    fn forward(&self, pass: &Pass, input: &Tensor) -> Result<Tensor> {
        self.width(pass, "LayerNorm", input)?;
        add_bias(pass, input.layer_norm(EPSILON)?.mul(pass.get(self.weight)?)?, Some(self.bias))
    }
}

impl ExprModule for LayerNorm {
    fn forward_expr(&self, pass: &Pass, input: Expr) -> Result<Expr> {
        Ok(input.layer_norm(EPSILON) * shared(pass.get(self.weight)?)
            + shared(pass.get(self.bias)?))
    }
}

/// Normalises each column of `[rows, width]`: by the batch in training, and by running statistics
/// otherwise. The optimizer's step stores those, with momentum 0.1.
#[derive(Clone, Debug)]
pub struct BatchNorm {
    affine: LayerNorm,
    mean: Param,
    variance: Param,
    batches: Param,
}

impl BatchNorm {
    /// Adds `weight`, `bias`, `running_mean`, `running_var` and `num_batches_tracked` to `scope`.
    pub fn new(width: usize, mut scope: Scope) -> Result<Self> {
        Ok(Self {
            affine: LayerNorm::new(width, scope.scope(""))?,
            mean: scope.buffer("running_mean", &[width], Init::Constant(0.0))?,
            variance: scope.buffer("running_var", &[width], Init::Constant(1.0))?,
            batches: scope.buffer("num_batches_tracked", &[], Init::Constant(0.0))?,
        })
    }

    /// Like `forward`, but a batch with too few rows to have a variance is normalised by the
    /// running statistics, and leaves them as they are.
    pub(crate) fn forward_any_rows(&self, pass: &Pass, input: &Tensor) -> Result<Tensor> {
        match input.shape() {
            [0 | 1, _] => self.by_running_statistics(pass, input),
            _ => self.forward(pass, input),
        }
    }

    fn by_running_statistics(&self, pass: &Pass, input: &Tensor) -> Result<Tensor> {
        self.affine.scale(pass, &input.sub(pass.get(self.mean)?)?, pass.get(self.variance)?)
    }

    /// Normalises `value` as if each edge were a row. In training, its mean and its variance each
    /// take a visit to the edges.
    pub(super) fn over_edges(&self, pass: &Pass, relation: &Relation, value: Expr) -> Result<Expr> {
        let (mean, variance) = if pass.is_training() {
            let edges = relation.num_edges();
            if edges < 2 {
                let problem = format!("training needs two edges or more, not {edges}");
                return Err(Error::shape("BatchNorm", problem));
            }
            let mean_of =
                |value| relation.update_all(value, Reduce::Sum)?.wide_sum(0)?.div(edges as f64);
            let mean = mean_of(value.clone())?;
            let variance = mean_of((value.clone() - shared(&mean)).square())?;
            self.track(pass, &mean, &variance, edges as f64)?;
            (mean, variance)
        } else {
            (pass.get(self.mean)?.clone(), pass.get(self.variance)?.clone())
        };
        let factor = pass.get(self.affine.weight)?.div(&variance.add(EPSILON)?.sqrt()?)?;
        Ok((value - shared(&mean)) * shared(&factor) + shared(pass.get(self.affine.bias)?))
    }

    /// Moves the running statistics towards those of a batch of so many `rows`.
    fn track(&self, pass: &Pass, mean: &Tensor, variance: &Tensor, rows: f64) -> Result<()> {
        const MOMENTUM: f64 = 0.1;
        for (buffer, batch, unbias) in
            [(self.mean, mean, 1.0), (self.variance, variance, rows / (rows - 1.0))]
        {
            let share = batch.detach().mul(MOMENTUM * unbias)?;
            pass.update_buffer(buffer, |old| old.mul(1.0 - MOMENTUM)?.add(&share))?;
        }
        pass.update_buffer(self.batches, |old| old.add(1.0))
    }
}

impl Module for BatchNorm {
    fn forward(&self, pass: &Pass, input: &Tensor) -> Result<Tensor> {
        let width = self.affine.width(pass, "BatchNorm", input)?;
        if !pass.is_training() {
            return self.by_running_statistics(pass, input);
        }
        let rows = match *input.shape() {
            [rows, _] if rows > 1 => rows as f64,
            _ => {
                return Err(Error::shape(
                    "BatchNorm",
                    format!(
                        "training needs [rows, {width}] with two rows or more, not {:?}",
                        input.shape()
                    ),
                ));
            }
        };
        let wide = input.widened()?;
        let mean = wide.mean(0)?;
        let centered = wide.sub(&mean)?;
        let variance = centered.mul(&centered)?.mean(0)?;
        self.track(pass, &mean, &variance, rows)?;
        self.affine.scale(pass, &centered, &variance)?.cast(input.dtype())
    }
}

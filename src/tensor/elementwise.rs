//! Element-wise arithmetic with broadcasting.

use smallvec::SmallVec;

use super::record::record_result_saving;
use super::{Tensor, narrower, record_result};
use crate::backend::calls::{Map, Source};
use crate::ir::{Algebra, Op};
use crate::shape::{self, Shape, Walk};
use crate::{DType, Device, Error, Result};

mod sealed {
    /// A tensor or a number.
    #[derive(Clone)]
    #[allow(clippy::large_enum_variant, reason = "short-lived, and nearly always a tensor")]
    #[derive(Debug)]
    pub enum Argument {
        Tensor(super::Tensor),
        Number(f64),
    }

    pub trait Sealed {
        fn argument(self) -> Argument;
    }
}
pub(crate) use sealed::Argument;

/// The right-hand side of an element-wise operation: a `&Tensor` or an `f64`.
pub trait Operand: sealed::Sealed {}

impl Operand for f64 {}
impl sealed::Sealed for f64 {
    fn argument(self) -> Argument {
        Argument::Number(self)
    }
}

impl Operand for &Tensor {}
impl sealed::Sealed for &Tensor {
    fn argument(self) -> Argument {
        Argument::Tensor(self.clone())
    }
}

impl Argument {
    pub(super) fn of(operand: impl Operand) -> Self {
        operand.argument()
    }

    pub(super) fn tensor(&self) -> Option<&Tensor> {
        match self {
            Self::Tensor(tensor) => Some(tensor),
            Self::Number(_) => None,
        }
    }
}

/// Where an operation's gradient is exactly zero, even against an infinite or NaN slope.
#[derive(Clone)]
#[allow(clippy::large_enum_variant, reason = "short-lived, and never in a list")]
pub(crate) enum Gate {
    /// Nowhere: zero times infinity is NaN.
    Open,
    /// In the rows for which this vector is zero. The result's gradient is zero there.
    Rows(Tensor),
    /// Wherever the result's gradient is zero.
    Nonzero,
}

impl Gate {
    /// A tensor that broadcasts to `grad`, and is zero where the gate is shut.
    pub(super) fn against(&self, grad: &Tensor) -> Result<Option<Tensor>> {
        Ok(match self {
            Self::Open => None,
            Self::Rows(rows) => Some(rows.with_row_rank(grad.shape.len() - 1)?),
            Self::Nonzero => Some(grad.detach()),
        })
    }

    /// `grad * other` as `dtype`, through the gate.
    pub(super) fn product(&self, grad: &Tensor, other: &Tensor, dtype: DType) -> Result<Tensor> {
        let gate = self.against(grad)?;
        let op = if gate.is_some() { Op::MulWhere } else { Op::Mul };
        let args: SmallVec<[_; 3]> = gate.iter().chain([grad, other]).map(Argument::of).collect();
        Tensor::apply_as(op, &args.iter().collect::<SmallVec<[_; 3]>>(), Self::Open, Some(dtype))
    }
}

struct Dense;

impl Algebra for Dense {
    type Value = Argument;

    fn apply(&mut self, op: Op, args: &[&Argument]) -> Result<Argument> {
        // Only a power's derivative computes on numbers alone.
        match (op, args) {
            (Op::Sub, [Argument::Number(a), Argument::Number(b)]) => Ok(Argument::Number(a - b)),
            (Op::Log, [Argument::Number(a)]) => Ok(Argument::Number(a.ln())),
            _ => Tensor::apply(op, args).map(Argument::Tensor),
        }
    }

    fn constant(&mut self, value: f64) -> Argument {
        Argument::Number(value)
    }
}

/// The widest type among the operands that are not broadcast, or among all if each one is. A
/// condition has no say. `narrowest` is among them, and the others are its wide type.
fn result_type(op: Op, args: &[&Argument], shape: &[usize], narrowest: DType) -> DType {
    if !narrowest.is_half() {
        return narrowest;
    }
    let values = args[usize::from(op.has_condition())..].iter().filter_map(|arg| arg.tensor());
    let deciding = values.max_by_key(|own| (own.shape() == shape, own.dtype.size()));
    deciding.map_or(narrowest, Tensor::dtype)
}

/// Computes into `out`, whose shape the arguments broadcast to.
fn launch(op: Op, args: &[&Argument], out: &Tensor) -> Result<()> {
    if out.is_empty() {
        return Ok(());
    }
    let rank = out.shape.len();
    let strides: [Shape; 3] =
        std::array::from_fn(|i| match args.get(i).and_then(|arg| arg.tensor()) {
            Some(tensor) => shape::broadcast_strides(&tensor.shape, &tensor.strides, rank),
            None => smallvec::smallvec![0; rank],
        });
    let inputs = std::array::from_fn(|i| match args.get(i) {
        Some(Argument::Tensor(tensor)) => Source::Tensor(tensor.view()),
        Some(Argument::Number(value)) => Source::Constant(*value),
        None => Source::Constant(0.0),
    });
    let walk = Walk::new(&out.shape, strides.each_ref().map(|strides| &strides[..]));
    out.device().map(&Map { op, walk, inputs, out: out.view() })
}

macro_rules! unary {
    ($($(#[$doc:meta])* $name:ident => $op:ident;)*) => {$(
        $(#[$doc])*
        pub fn $name(&self) -> Result<Self> {
            Self::apply(Op::$op, &[&Argument::Tensor(self.clone())])
        }
    )*};
}

macro_rules! binary {
    ($($(#[$doc:meta])* $name:ident => $op:ident;)*) => {$(
        $(#[$doc])*
        pub fn $name(&self, other: impl Operand) -> Result<Self> {
            Self::apply(Op::$op, &[&Argument::Tensor(self.clone()), &other.argument()])
        }
    )*};
}

impl Tensor {
    /// Every element is `value`.
    pub fn full(shape: &[usize], value: f64, dtype: DType, device: &Device) -> Result<Self> {
        let out =
            Self::empty("full", shape, if dtype.is_float() { dtype } else { DType::F64 }, device)?;
        launch(Op::Identity, &[&Argument::Number(value)], &out)?;
        out.cast(dtype)
    }

    /// `op` on arguments of which at least one is a tensor.
    pub(crate) fn apply(op: Op, args: &[&Argument]) -> Result<Self> {
        Self::apply_as(op, args, Gate::Open, None)
    }

    /// Likewise, with a gate for the gradient, and into `dtype` if the usual type will not do.
    pub(crate) fn apply_as(
        op: Op,
        args: &[&Argument],
        gate: Gate,
        dtype: Option<DType>,
    ) -> Result<Self> {
        let tensors: SmallVec<[&Self; 3]> = args.iter().filter_map(|arg| arg.tensor()).collect();
        let first = tensors.first().ok_or_else(|| Error::invalid(op.name(), "needs a tensor"))?;
        first.dtype.require_arithmetic(op.name())?;
        let (mut shape, mut narrowest) = (first.shape.clone(), first.dtype);
        for tensor in &tensors[1..] {
            narrowest = narrower(op.name(), narrowest, first.narrower(op.name(), tensor)?)?;
            shape = shape::broadcast(op.name(), &shape, &tensor.shape)?;
        }
        let dtype = dtype.unwrap_or_else(|| result_type(op, args, &shape, narrowest));
        let out = Self::empty(op.name(), &shape, dtype, first.device())?;
        launch(op, args, &out)?;

        let tracked = |which: &usize| args[*which].tensor().is_some_and(Self::is_tracked);
        let tracked: SmallVec<[usize; 3]> = (0..args.len()).filter(tracked).collect();
        if tracked.is_empty() {
            return Ok(out);
        }
        // Only what the gradients read is kept alive.
        let keep = |value: &Argument, read: bool| match value {
            Argument::Tensor(_) if !read => Argument::Number(f64::NAN),
            other => other.clone(),
        };
        let reads = tracked.iter().map(|&which| op.gradient_reads(which));
        let reads = reads.collect::<Result<SmallVec<[_; 3]>>>()?;
        let saved: Vec<_> =
            (0..args.len()).map(|i| keep(args[i], reads.iter().any(|read| read.0[i]))).collect();
        let inputs: SmallVec<[&Self; 3]> =
            tracked.iter().filter_map(|&which| args[which].tensor()).collect();
        let shapes: Vec<Shape> = inputs.iter().map(|input| input.shape.clone()).collect();
        record_result_saving(&inputs, out, |out| {
            let result = keep(&Argument::of(out), reads.iter().any(|read| read.1));
            move |grad: &Self, wanted: &[bool]| {
                let gate = gate.against(grad)?.map(Argument::Tensor);
                let grad = (&Argument::Tensor(grad.clone()), gate.as_ref());
                let gradient = |((&which, shape), &wanted): ((&usize, &Shape), &bool)| {
                    let part =
                        wanted.then(|| op.gated_gradient(&mut Dense, which, grad, &saved, &result));
                    let part = part.transpose()?.flatten();
                    part.as_ref()
                        .and_then(Argument::tensor)
                        .map(|part| part.sum_to(shape))
                        .transpose()
                };
                tracked.iter().zip(&shapes).zip(wanted).map(gradient).collect()
            }
        })
    }

    /// `self + other`, in `self`'s memory if nothing else can see it. `other` must broadcast to it.
    pub(crate) fn add_reusing(self, other: &Self) -> Result<Self> {
        let fits = shape::broadcast("add", &self.shape, &other.shape)? == self.shape;
        let widens = other.shape == self.shape && other.dtype.size() > self.dtype.size();
        if !fits || widens || !self.is_exclusive() || !self.dtype.is_float() {
            return self.add(other);
        }
        let (out, other_shape) = (self.detach(), other.shape.clone());
        out.add_in_place(other)?;
        record_result(&[&self, other], out, move |grad, wanted| {
            Ok(vec![Some(grad.clone()), wanted[1].then(|| grad.sum_to(&other_shape)).transpose()?])
        })
    }

    /// The same values in another floating-point type with the same wide type, with no gradient.
    pub(super) fn convert_into(&self, out: &Self) -> Result<()> {
        launch(Op::Identity, &[&Argument::Tensor(self.detach())], out)
    }

    /// Adds `factors * other` to a tensor that nothing else reads, except where a factor is zero.
    pub(super) fn add_product(&self, factors: &Self, other: &Self) -> Result<()> {
        let args = [self, factors, other].map(|arg| Argument::Tensor(arg.detach()));
        launch(Op::AddProduct, &args.each_ref(), self)
    }

    /// Adds `other` to a row-major tensor whose elements nothing else reads.
    pub(crate) fn add_in_place(&self, other: &Self) -> Result<()> {
        self.narrower("add", other)?;
        launch(
            Op::Add,
            &[&Argument::Tensor(self.detach()), &Argument::Tensor(other.detach())],
            self,
        )
    }

    /// Adds `value` to every element of a tensor that holds mutable state, such as a counter.
    pub(crate) fn advance(&self, value: f64) -> Result<()> {
        launch(Op::Add, &[&Argument::Tensor(self.detach()), &Argument::Number(value)], self)
    }

    binary! {
        /// `self + other`, with broadcasting.
        add => Add;
        /// `self - other`, with broadcasting.
        sub => Sub;
        /// `self * other`, with broadcasting.
        mul => Mul;
        /// `self / other`, with broadcasting.
        div => Div;
        /// The larger of each pair, or NaN if either is.
        maximum => Max;
        /// The smaller of each pair, or NaN if either is.
        minimum => Min;
    }

    unary! {
        /// `-x`.
        neg => Neg;
        /// `e^x`.
        exp => Exp;
        /// The natural logarithm.
        log => Log;
        /// The square root.
        sqrt => Sqrt;
        /// `|x|`.
        abs => Abs;
        /// `max(x, 0)`.
        relu => Relu;
        /// `x` above zero, and `e^x - 1` otherwise.
        elu => Elu;
        /// `1 / (1 + e^-x)`.
        sigmoid => Sigmoid;
        /// The hyperbolic tangent.
        tanh => Tanh;
        /// `log(1 + e^x)`, without overflow.
        softplus => Softplus;
    }

    /// `x` above zero, and `slope * x` otherwise.
    pub fn leaky_relu(&self, slope: f64) -> Result<Self> {
        Self::apply(Op::LeakyRelu, &[&Argument::Tensor(self.clone()), &Argument::Number(slope)])
    }

    /// `self` where `keep` is not zero, and `fill` elsewhere.
    pub(crate) fn keep_or(&self, keep: &Self, fill: f64) -> Result<Self> {
        let fits = keep.dtype.is_float() && keep.dtype.beside(self.dtype).is_some();
        let keep =
            Argument::Tensor(if fits { keep.detach() } else { keep.detach().cast(self.dtype)? });
        Self::apply(Op::Select, &[&keep, &Argument::of(self), &Argument::Number(fill)])
    }
}

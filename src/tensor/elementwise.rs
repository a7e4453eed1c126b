//! Element-wise arithmetic with broadcasting.

use smallvec::SmallVec;

use super::{Tensor, record_result};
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
            Self::Nonzero => Some(grad.clone()),
        })
    }

    /// `grad * other`, through the gate.
    pub(super) fn product(&self, grad: &Tensor, other: &Tensor) -> Result<Tensor> {
        let Some(gate) = self.against(grad)? else { return grad.mul(other) };
        Tensor::apply(
            Op::MulWhere,
            &[gate, grad.clone(), other.clone()].map(Argument::Tensor).each_ref(),
        )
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
            Self::empty("full", shape, if dtype.computes() { dtype } else { DType::F64 }, device)?;
        launch(Op::Identity, &[&Argument::Number(value)], &out)?;
        out.cast(dtype)
    }

    /// `op` on arguments of which at least one is a tensor.
    pub(crate) fn apply(op: Op, args: &[&Argument]) -> Result<Self> {
        Self::apply_gated(op, args, Gate::Open)
    }

    pub(crate) fn apply_gated(op: Op, args: &[&Argument], gate: Gate) -> Result<Self> {
        let tensors: SmallVec<[&Self; 3]> = args.iter().filter_map(|arg| arg.tensor()).collect();
        let first = tensors.first().ok_or_else(|| Error::invalid(op.name(), "needs a tensor"))?;
        first.dtype.require_arithmetic(op.name())?;
        let mut shape = first.shape.clone();
        for tensor in &tensors[1..] {
            first.require_like(op.name(), tensor)?;
            shape = shape::broadcast(op.name(), &shape, &tensor.shape)?;
        }
        let out = first.empty_like(op.name(), &shape)?;
        launch(op, args, &out)?;

        let tracked = |which: &usize| args[*which].tensor().is_some_and(Self::is_tracked);
        let tracked: SmallVec<[usize; 3]> = (0..args.len()).filter(tracked).collect();
        if tracked.is_empty() {
            return Ok(out);
        }
        // Only what the gradients read is kept alive.
        let keep = |value: &Argument, read: bool| match value {
            Argument::Tensor(tensor) if read => Argument::Tensor(tensor.detach()),
            Argument::Tensor(_) => Argument::Number(f64::NAN),
            number => number.clone(),
        };
        let reads = tracked.iter().map(|&which| op.gradient_reads(which));
        let reads = reads.collect::<Result<SmallVec<[_; 3]>>>()?;
        let saved: Vec<_> =
            (0..args.len()).map(|i| keep(args[i], reads.iter().any(|read| read.0[i]))).collect();
        let result = keep(&Argument::Tensor(out.clone()), reads.iter().any(|read| read.1));
        let inputs: SmallVec<[&Self; 3]> =
            tracked.iter().filter_map(|&which| args[which].tensor()).collect();
        let shapes: Vec<Shape> = inputs.iter().map(|input| input.shape.clone()).collect();
        record_result(&inputs, out, move |grad, _| {
            let gate = gate.against(grad)?.map(Argument::Tensor);
            let grad = (&Argument::Tensor(grad.clone()), gate.as_ref());
            let gradient = |(&which, shape): (&usize, &Shape)| {
                let gradient = op.gated_gradient(&mut Dense, which, grad, &saved, &result)?;
                gradient
                    .as_ref()
                    .and_then(Argument::tensor)
                    .map(|gradient| gradient.sum_to(shape))
                    .transpose()
            };
            tracked.iter().zip(&shapes).map(gradient).collect()
        })
    }

    /// `self + other`, in `self`'s memory if nothing else can see it. `other` must broadcast to it.
    pub(crate) fn add_reusing(self, other: &Self) -> Result<Self> {
        let fits = shape::broadcast("add", &self.shape, &other.shape)? == self.shape;
        if !fits || !self.is_exclusive() || !self.dtype.computes() {
            return self.add(other);
        }
        let (out, other_shape) = (self.detach(), other.shape.clone());
        out.add_in_place(other)?;
        record_result(&[&self, other], out, move |grad, wanted| {
            Ok(vec![Some(grad.clone()), wanted[1].then(|| grad.sum_to(&other_shape)).transpose()?])
        })
    }

    /// Adds `factors * other` to a tensor that nothing else reads, except where a factor is zero.
    pub(super) fn add_product(&self, factors: &Self, other: &Self) -> Result<()> {
        let args = [self, factors, other].map(|arg| Argument::Tensor(arg.detach()));
        launch(Op::AddProduct, &args.each_ref(), self)
    }

    /// Adds `other` to a row-major tensor whose elements nothing else reads.
    pub(super) fn add_in_place(&self, other: &Self) -> Result<()> {
        self.require_like("add", other)?;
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
        let [keep, kept] = [keep.detach().cast(self.dtype)?, self.clone()].map(Argument::Tensor);
        Self::apply(Op::Select, &[&keep, &kept, &Argument::Number(fill)])
    }
}

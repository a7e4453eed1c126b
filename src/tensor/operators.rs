//! `+ - * /` and unary minus, each of which gives a `Result`.
//!
//! An owned `Tensor` is never the left side. Method lookup tries a receiver by value first, so where
//! `std::ops::Add` is imported, `x.add(&y)` would call the operator and move `x`. For `&Tensor`,
//! the method and the operator are found in the same step, and the method wins.

use std::ops;

use super::{Argument, Tensor};
use crate::Result;
use crate::ir::Op;

/// What can stand on either side of an operator.
trait Side {
    fn argument(self) -> Result<Argument>;
}

impl Side for f64 {
    fn argument(self) -> Result<Argument> {
        Ok(Argument::Number(self))
    }
}

impl Side for &Tensor {
    fn argument(self) -> Result<Argument> {
        Ok(Argument::of(self))
    }
}

impl Side for Tensor {
    fn argument(self) -> Result<Argument> {
        Ok(Argument::Tensor(self))
    }
}

impl Side for Result<Tensor> {
    fn argument(self) -> Result<Argument> {
        self.map(Argument::Tensor)
    }
}

macro_rules! operators {
    ($($left:ty, $right:ty;)*) => {$(
        operators!($left, $right: Add add, Sub sub, Mul mul, Div div);
    )*};
    ($left:ty, $right:ty: $($op:ident $method:ident),*) => {$(
        impl ops::$op<$right> for $left {
            type Output = Result<Tensor>;

            fn $method(self, other: $right) -> Result<Tensor> {
                Tensor::apply(Op::$op, &[&self.argument()?, &other.argument()?])
            }
        }
    )*};
}

// Rust allows no operator between a `Result` and a number or another `Result`.
operators! {
    &Tensor, &Tensor;
    &Tensor, Tensor;
    &Tensor, f64;
    &Tensor, Result<Tensor>;
    f64, &Tensor;
    f64, Tensor;
    Result<Tensor>, &Tensor;
    Result<Tensor>, Tensor;
}

impl ops::Neg for &Tensor {
    type Output = Result<Tensor>;

    fn neg(self) -> Result<Tensor> {
        Tensor::neg(self)
    }
}

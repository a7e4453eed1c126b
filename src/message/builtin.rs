//! DGL's builtin messages, under its names. Each is shorthand for an [`Expr`].

use std::ops::{Add, Div, Mul, Sub};

use super::expr::{Expr, e, u, v};
use crate::Tensor;

/// The source node's row.
pub fn copy_u(tensor: &Tensor) -> Expr {
    u(tensor)
}

/// The edge's row.
pub fn copy_e(tensor: &Tensor) -> Expr {
    e(tensor)
}

macro_rules! builtins {
    ($($left:ident $right:ident: $($name:ident $op:ident),*;)*) => {$($(
        #[doc = concat!("`", stringify!($left), "(left).", stringify!($op), "(", stringify!($right), "(right))`.")]
        pub fn $name(left: &Tensor, right: &Tensor) -> Expr {
            $left(left).$op($right(right))
        }
    )*)*};
}

builtins! {
    u v: u_add_v add, u_sub_v sub, u_mul_v mul, u_div_v div, u_dot_v dot;
    u e: u_add_e add, u_sub_e sub, u_mul_e mul, u_div_e div, u_dot_e dot;
    v u: v_add_u add, v_sub_u sub, v_mul_u mul, v_div_u div, v_dot_u dot;
    v e: v_add_e add, v_sub_e sub, v_mul_e mul, v_div_e div, v_dot_e dot;
    e u: e_add_u add, e_sub_u sub, e_mul_u mul, e_div_u div, e_dot_u dot;
    e v: e_add_v add, e_sub_v sub, e_mul_v mul, e_div_v div, e_dot_v dot;
}

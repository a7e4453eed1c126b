//! The one table of element-wise operations. Both back ends compile their arithmetic from it, and
//! `derivative.rs` does not compile until it has an arm for each row.

/// Passes the table to the macro `$then`, after the tokens `$context`.
///
/// A row is the operation and its arguments, its name in messages, its value in Rust for the CPU's
/// `Real` type `T`, and its value in CUDA.
macro_rules! operations {
    ($($then:ident)::+, $T:ty, $($context:tt)*) => {
        $($then)::+! {
            [$($context)*]
            Identity(a) "copy" { a } "a";
            Neg(a) "neg" { -a } "-a";
            Exp(a) "exp" { a.exp() } "exponential(a)";
            Log(a) "log" { a.ln() } "log(a)";
            Sqrt(a) "sqrt" { a.sqrt() } "sqrt(a)";
            Abs(a) "abs" { a.abs() } "fabs(a)";
            Relu(a) "relu" { if a < <$T>::ZERO { <$T>::ZERO } else { a } } "a < 0 ? T(0) : a";
            Elu(a) "elu" { if a > <$T>::ZERO { a } else { a.exp() - <$T>::ONE } }
                "a > 0 ? a : expm1(a)";
            Sigmoid(a) "sigmoid" { <$T>::ONE / (<$T>::ONE + (-a).exp()) } "logistic(a)";
            Tanh(a) "tanh" { a.tanh() } "tanh(a)";
            Softplus(a) "softplus" { a.raised_to(<$T>::ZERO) + (-a.abs()).exp().ln_1p() }
                "(a < 0 ? T(0) : a) + softplus_excess(a)";
            Silu(a) "silu" { a / (<$T>::ONE + (-a).exp()) } "a * logistic(a)";
            Gelu(a) "gelu" { a * a.normal_share() } "a * normal_share(a)";
            Log1p(a) "log1p" { a.ln_1p() } "log1p(a)";
            Sin(a) "sin" { a.sin() } "sin(a)";
            Cos(a) "cos" { a.cos() } "cos(a)";
            // A square root whose slope counts as zero at zero, as a norm's does.
            Root(a) "root" { a.sqrt() } "sqrt(a)";
            Add(a, b) "add" { a + b } "a + b";
            Sub(a, b) "sub" { a - b } "a - b";
            Mul(a, b) "mul" { a * b } "a * b";
            Div(a, b) "div" { a / b } "a / b";
            Pow(a, b) "pow" { a.powf(b) } "pow(a, b)";
            // Both extrema are NaN if either argument is.
            Max(a, b) "maximum" { if b.beats(a, true) { b } else { a } } "beats(b, a, true) ? b : a";
            Min(a, b) "minimum" { if b.beats(a, false) { b } else { a } }
                "beats(b, a, false) ? b : a";
            LeakyRelu(a, b) "leaky_relu" { if a > <$T>::ZERO { a } else { a * b } }
                "a > 0 ? a : a * b";
            AtLeast(a, b) "at_least" { if a >= b { <$T>::ONE } else { <$T>::ZERO } } "a >= b";
            Above(a, b) "above" { if a > b { <$T>::ONE } else { <$T>::ZERO } } "a > b";
            Equal(a, b) "equal" { if a == b { <$T>::ONE } else { <$T>::ZERO } } "a == b";
            Select(a, b, c) "where" { if a != <$T>::ZERO { b } else { c } } "a != 0 ? b : c";
            // The rest appear only in gradients. The first seven pass the gradient `a` through a
            // function whose argument or result was `b`.
            TimesSign(a, b) "abs_gradient"
                {
                    // Nested choices would compile to branches.
                    let signed = if b > <$T>::ZERO { a } else { -a };
                    if b.abs() > <$T>::ZERO { signed } else { <$T>::ZERO }
                }
                "b > 0 ? a : b < 0 ? -a : T(0)";
            EluGrad(a, b) "elu_gradient" { if b > <$T>::ZERO { a } else { a * (b + <$T>::ONE) } }
                "b > 0 ? a : a * (b + 1)";
            SigmoidGrad(a, b) "sigmoid_gradient" { a * b * (<$T>::ONE - b) } "a * b * (1 - b)";
            TanhGrad(a, b) "tanh_gradient" { a * (<$T>::ONE - b * b) } "a * (1 - b * b)";
            SiluGrad(a, b) "silu_gradient"
                {
                    let share = <$T>::ONE / (<$T>::ONE + (-b).exp());
                    a * share * (<$T>::ONE + b * (<$T>::ONE - share))
                }
                "a * logistic(b) * (1 + b * (1 - logistic(b)))";
            GeluGrad(a, b) "gelu_gradient"
                {
                    let density = <$T>::of(0.398_942_280_401_432_7) * (<$T>::of(-0.5) * b * b).exp();
                    a * (b.normal_share() + b * density)
                }
                "a * (normal_share(b) + b * T(0.3989422804014327) * exponential(T(-0.5) * b * b))";
            LeakyReluGrad(a, b, c) "leaky_relu_gradient" { if b > <$T>::ZERO { a } else { a * c } }
                "b > 0 ? a : a * c";
            // These two are for a gate `a`, which is zero where a gradient is. Both give zero there
            // in place of a value that is not finite.
            Screen(a, b) "screen"
                { if (a != <$T>::ZERO) | (-b.abs() > <$T>::NEG_INFINITY) { b } else { <$T>::ZERO } }
                "a != 0 || fabs(b) < infinity() ? b : T(0)";
            MulWhere(a, b, c) "mul_where" { if a != <$T>::ZERO { b * c } else { <$T>::ZERO } }
                "a != 0 ? b * c : T(0)";
            AddProduct(a, b, c) "add_product" { if b != <$T>::ZERO { a + b * c } else { a } }
                "b != 0 ? a + b * c : a";
        }
    };
}
pub(crate) use operations;

macro_rules! define {
    ([] $($op:ident($($arg:ident),+) $name:literal $rust:block $cuda:literal;)*) => {
        /// An operation on up to three values.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub(crate) enum Op {
            $($op),*
        }

        impl Op {
            pub const ALL: &[Self] = &[$(Self::$op),*];

            pub fn arity(self) -> usize {
                match self {
                    $(Self::$op => [$(stringify!($arg)),+].len()),*
                }
            }

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$op => $name),*
                }
            }

            /// The value as a CUDA expression in `a`, `b` and `c`.
            pub fn cuda(self) -> &'static str {
                match self {
                    $(Self::$op => $cuda),*
                }
            }
        }
    };
}

operations!(define, (),);

impl Op {
    /// Whether a factor of the first argument may be taken out.
    pub fn is_linear_in_first(self) -> bool {
        use Op::{EluGrad, GeluGrad, LeakyReluGrad, Neg, SigmoidGrad, SiluGrad, TanhGrad};
        [Neg, EluGrad, SigmoidGrad, TanhGrad, SiluGrad, GeluGrad, LeakyReluGrad].contains(&self)
    }

    /// Whether the first argument only decides between values.
    pub fn has_condition(self) -> bool {
        [Self::Select, Self::Screen, Self::MulWhere].contains(&self)
    }
}

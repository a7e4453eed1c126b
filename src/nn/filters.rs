//! Convolutions whose filter a network computes from each edge's features.

use super::dense::add_bias;
use super::init::RELU_GAIN;
use super::{Activation, Conv, ExprModule, Init, Inputs, Linear, Mlp, Module, Param, Pass, Scope};
use crate::{Error, Expr, Reduce, Relation, Result, Tensor, u};

/// SchNet's continuous-filter convolution (Schütt et al.), DGL's `CFConv`. It needs edge features,
/// and gives `[num_dst, out_width]`.
#[derive(Clone, Debug)]
pub struct CfConv {
    edge_width: usize,
    filter: Mlp,
    nodes: Linear,
    output: Mlp,
}

builder! {
    /// Starts a layer from `in_width` to `out_width` features, with filters of `hidden_width`.
    CfConv::builder(
        in_width: usize, edge_width: usize, hidden_width: usize, out_width: usize
    ) -> CfConvBuilder {
        /// What follows both layers of the filter, and the output.
        activation: Activation = Activation::ShiftedSoftplus,
    }
}

impl CfConvBuilder {
    /// Adds the parameters to `scope`.
    pub fn build(self, mut scope: Scope) -> Result<CfConv> {
        let Self { in_width, edge_width, hidden_width: hidden, out_width, activation } = self;
        let mlp = |from, to| Mlp::builder(from, to).activation(activation).activate_output(true);
        Ok(CfConv {
            edge_width,
            filter: mlp(edge_width, hidden)
                .hidden(vec![hidden])
                .build(scope.scope("project_edge"))?,
            nodes: Linear::builder(in_width, hidden).build(scope.scope("project_node"))?,
            output: mlp(hidden, out_width).build(scope.scope("project_out"))?,
        })
    }
}

impl CfConv {
    /// Like [`forward`](Conv::forward), with edge features that are an expression, such as radial
    /// basis functions of the distance. Those then need no tensor either.
    pub fn forward_with_expr(
        &self,
        pass: &Pass,
        relation: &Relation,
        sources: &Tensor,
        edges: Expr,
    ) -> Result<Tensor> {
        let message =
            u(&self.nodes.forward(pass, sources)?) * self.filter.forward_expr(pass, edges)?;
        self.output.forward(pass, &relation.update_all(message, Reduce::Sum)?)
    }
}

impl Conv for CfConv {
    fn apply(&self, pass: &Pass, relation: &Relation, inputs: Inputs) -> Result<Tensor> {
        let edges = inputs.edge_rows("CfConv", relation, Some(self.edge_width))?;
        self.forward_with_expr(pass, relation, inputs.src(), edges)
    }
}

/// The edge-conditioned convolution (Gilmer et al.), DGL's `NNConv`: a function of each edge's
/// features is the matrix that its source's row is multiplied by. It gives `[num_dst, out_width]`.
pub struct NnConv {
    settings: NnConvBuilder,
    function: Box<dyn ExprModule>,
    /// For a residual whose width is not the output's.
    projection: Option<Linear>,
    bias: Option<Param>,
}

builder! {
    /// Starts a layer from `in_width` to `out_width` features.
    NnConv::builder(in_width: usize, out_width: usize) -> NnConvBuilder {
        /// How the messages are aggregated: `Sum`, `Mean` or `Max`. As in DGL, `Max` takes the
        /// largest of each product of an input and a matrix element, and then sums over the inputs.
        reduce: Reduce = Reduce::Mean,
        /// The destinations' input width, if it differs.
        dst_width: Option<usize> = None,
        /// Whether the destination's row is added, through a linear layer if its width differs.
        residual: bool = false,
        /// Whether there is a bias.
        bias: bool = true,
    }
}

impl NnConvBuilder {
    /// Adds the parameters to `scope`. `function` turns an edge's features into
    /// `in_width * out_width` numbers. To load DGL's weights, build it in `edge_func` below `scope`.
    pub fn build(self, function: impl ExprModule + 'static, mut scope: Scope) -> Result<NnConv> {
        if !matches!(self.reduce, Reduce::Sum | Reduce::Mean | Reduce::Max) {
            let problem = format!("the reducer is sum, mean or max, not {}", self.reduce.name());
            return Err(Error::invalid("NnConv", problem));
        }
        let (own, out) = (self.dst_width.unwrap_or(self.in_width), self.out_width);
        if self.in_width.checked_mul(out).is_none() {
            let problem = format!("a matrix of {} by {out} is too large", self.in_width);
            return Err(Error::shape("NnConv", problem));
        }
        let linear =
            Linear::builder(own, out).bias(false).init(Some(Init::XavierNormal(RELU_GAIN)));
        Ok(NnConv {
            function: Box::new(function),
            projection: (self.residual && own != out)
                .then(|| linear.build(scope.scope("res_fc")))
                .transpose()?,
            bias: self
                .bias
                .then(|| scope.param("bias", &[out], Init::Constant(0.0)))
                .transpose()?,
            settings: self,
        })
    }
}

impl Conv for NnConv {
    fn apply(&self, pass: &Pass, relation: &Relation, inputs: Inputs) -> Result<Tensor> {
        const OP: &str = "NnConv";
        let NnConvBuilder { in_width, out_width, reduce, dst_width, residual, .. } = self.settings;
        let widths = [in_width, dst_width.unwrap_or(in_width)];
        let nodes = inputs.ends(OP, pass, relation, 0.0)?.of_widths(OP, widths)?;
        let matrix = self.function.forward_expr(pass, inputs.edge_rows(OP, relation, None)?)?;
        let (row, matrix) = (u(&nodes.src), matrix.reshape(&[in_width, out_width]));
        let out = match reduce {
            Reduce::Max => {
                relation.update_all(row.reshape(&[in_width, 1]) * matrix, reduce)?.sum(1)?
            }
            _ => relation.update_all(row.matmul_each(matrix), reduce)?,
        };
        let out = match &self.projection {
            Some(projection) => out.add_reusing(&projection.forward(pass, &nodes.dst)?)?,
            None if residual => out.add_reusing(&nodes.dst)?,
            None => out,
        };
        add_bias(pass, out, self.bias)
    }
}

impl std::fmt::Debug for NnConv {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("NnConv").field("settings", &self.settings).finish_non_exhaustive()
    }
}

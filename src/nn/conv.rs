//! What all graph layers have in common.

use super::Pass;
use crate::{Error, Expr, Reduce, Relation, Result, Tensor, e};

/// The tensors that a layer reads. Make it from one `&Tensor`, or from a (source, destination) pair.
///
/// With one tensor, the destinations are its first `num_dst` rows: all of them in a homogeneous
/// graph, and the seeds in a [`Block`](crate::Block).
#[derive(Clone, Copy, Debug)]
pub struct Inputs<'a> {
    src: &'a Tensor,
    dst: Option<&'a Tensor>,
    edges: Option<&'a Tensor>,
}

impl<'a> From<&'a Tensor> for Inputs<'a> {
    fn from(src: &'a Tensor) -> Self {
        Self { src, dst: None, edges: None }
    }
}

impl<'a> From<(&'a Tensor, &'a Tensor)> for Inputs<'a> {
    fn from((src, dst): (&'a Tensor, &'a Tensor)) -> Self {
        Self { src, dst: Some(dst), edges: None }
    }
}

/// Source and destination rows.
pub(super) struct Ends {
    pub src: Tensor,
    pub dst: Tensor,
    /// Whether the destinations are the first rows of `src`.
    pub shared: bool,
}

impl Ends {
    /// These, if the sources and the destinations have the given widths. In a message, a wrong
    /// width could broadcast, or be made up for by another part of a concatenation.
    pub fn of_widths(self, op: &'static str, widths: [usize; 2]) -> Result<Self> {
        for (rows, width) in [&self.src, &self.dst].into_iter().zip(widths) {
            if rows.shape().last() != Some(&width) {
                let problem = format!("needs node rows of width {width}, not {:?}", rows.shape());
                return Err(Error::shape(op, problem));
            }
        }
        Ok(self)
    }

    pub fn of_width(self, op: &'static str, width: usize) -> Result<Self> {
        self.of_widths(op, [width; 2])
    }
}

/// The width of a concatenation. One that overflows is left for the weight's shape to refuse.
pub(super) fn joined_width(parts: &[usize]) -> usize {
    parts.iter().fold(0, |total, &part| total.saturating_add(part))
}

/// [`Relation::update_many`] for a known number of messages.
pub(super) fn results<const N: usize>(
    relation: &Relation,
    messages: [(Expr, Option<Reduce>); N],
) -> Result<[Tensor; N]> {
    let results = relation.update_many(messages)?;
    Ok(std::array::from_fn(|index| results[index].clone()))
}

impl<'a> Inputs<'a> {
    /// Adds a row for each edge: features for the layers that take them, and else a weight.
    pub fn with_edges(self, edges: &'a Tensor) -> Self {
        Self { edges: Some(edges), ..self }
    }

    /// The sources' rows.
    pub fn src(&self) -> &'a Tensor {
        self.src
    }

    /// The destinations' rows.
    pub fn dst(&self, relation: &Relation) -> Result<Tensor> {
        match self.dst {
            Some(dst) => Ok(dst.clone()),
            None if relation.src_type() == relation.dst_type()
                && relation.num_dst() <= relation.num_src() =>
            {
                self.src.narrow(0, 0, relation.num_dst())
            }
            None => Err(Error::invalid(
                "layer",
                format!("{relation} joins two sets of nodes, so pass a (source, destination) pair"),
            )),
        }
    }

    /// The edges' rows, if any were given.
    pub fn edges(&self) -> Option<&'a Tensor> {
        self.edges
    }

    /// The checked node features, after dropout.
    pub(super) fn ends(
        &self,
        op: &'static str,
        pass: &Pass,
        relation: &Relation,
        dropout: f64,
    ) -> Result<Ends> {
        let checked = |tensor: &Tensor, rows| match tensor.shape() {
            [own, _] if *own == rows => pass.dropout(tensor, dropout),
            shape => Err(Error::shape(
                op,
                format!("features have shape {shape:?}, but {relation} needs [{rows}, width]"),
            )),
        };
        let src = checked(self.src, relation.num_src())?;
        let dst = self.dst.map_or_else(
            || Inputs::from(&src).dst(relation),
            |dst| checked(dst, relation.num_dst()),
        )?;
        Ok(Ends { shared: self.dst.is_none() || dst.is(&src), src, dst })
    }

    /// The edge features, which must be `[num_edges, width]`. `None` allows any width.
    pub(super) fn edge_rows(
        &self,
        op: &'static str,
        relation: &Relation,
        width: Option<usize>,
    ) -> Result<Expr> {
        let count = relation.num_edges();
        let given = match self.edges.map(|edges| (edges, edges.shape())) {
            Some((edges, &[rows, own])) if rows == count && width.is_none_or(|to| to == own) => {
                return Ok(e(edges));
            }
            Some((_, shape)) => format!(", not {shape:?}"),
            None => "; see `Inputs::with_edges`".into(),
        };
        let width = width.map_or("width".into(), |width| width.to_string());
        Err(Error::shape(op, format!("needs edge features of shape [{count}, {width}]{given}")))
    }

    /// The edge features of a layer that was built for `width` of them, or for none.
    pub(super) fn optional_edge_rows(
        &self,
        op: &'static str,
        relation: &Relation,
        width: Option<usize>,
    ) -> Result<Option<Expr>> {
        match (width, self.edges) {
            (None, None) => Ok(None),
            (None, Some(_)) => Err(Error::invalid(op, "this layer takes no edge features")),
            (Some(_), _) => self.edge_rows(op, relation, width).map(Some),
        }
    }

    /// `message` times the edge weights, if there are any.
    pub(super) fn weighted(&self, op: &'static str, message: Expr) -> Result<Expr> {
        let Some(weights) = self.edges else { return Ok(message) };
        if weights.rows(op)?.0 != weights.len() {
            return Err(Error::shape(
                op,
                format!("edge weights are one number an edge, not of shape {:?}", weights.shape()),
            ));
        }
        Ok(message * e(&weights.reshape(&[weights.len()])?))
    }
}

/// A layer that passes messages over one relation. Implement [`apply`](Self::apply), and call
/// [`forward`](Self::forward).
pub trait Conv: Send + Sync {
    /// The destinations' new rows.
    fn apply(&self, pass: &Pass, relation: &Relation, inputs: Inputs) -> Result<Tensor>;

    /// The same, with the attention weights before dropout: `[num_edges, heads]`, in edge order.
    fn apply_with_attention(
        &self,
        _pass: &Pass,
        _relation: &Relation,
        _inputs: Inputs,
    ) -> Result<(Tensor, Tensor)> {
        Err(Error::invalid("layer", "this layer has no attention weights"))
    }

    /// [`apply`](Self::apply) on a tensor or a pair of them.
    fn forward<'a>(
        &self,
        pass: &Pass,
        relation: &Relation,
        inputs: impl Into<Inputs<'a>>,
    ) -> Result<Tensor>
    where
        Self: Sized,
    {
        self.apply(pass, relation, inputs.into())
    }

    /// [`apply_with_attention`](Self::apply_with_attention) on a tensor or a pair of them.
    fn forward_with_attention<'a>(
        &self,
        pass: &Pass,
        relation: &Relation,
        inputs: impl Into<Inputs<'a>>,
    ) -> Result<(Tensor, Tensor)>
    where
        Self: Sized,
    {
        self.apply_with_attention(pass, relation, inputs.into())
    }
}

macro_rules! forward_through {
    ($($pointer:ty),*) => {$(
        impl<T: Conv + ?Sized> Conv for $pointer {
            fn apply(&self, pass: &Pass, relation: &Relation, inputs: Inputs) -> Result<Tensor> {
                (**self).apply(pass, relation, inputs)
            }

            fn apply_with_attention(
                &self,
                pass: &Pass,
                relation: &Relation,
                inputs: Inputs,
            ) -> Result<(Tensor, Tensor)> {
                (**self).apply_with_attention(pass, relation, inputs)
            }
        }
    )*};
}

forward_through!(&T, Box<T>, std::sync::Arc<T>);

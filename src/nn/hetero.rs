//! A layer for each relation.

use std::collections::{BTreeMap, BTreeSet};

use super::{Conv, Inputs, Pass, Scope};
use crate::{Cross, Error, Relation, Result, Tensor};

const OP: &str = "HeteroGraphConv";

type ByType = BTreeMap<String, Tensor>;

/// Runs a layer on each relation and combines the results for each destination type, like DGL's
/// `HeteroGraphConv`.
///
/// A node type that no relation leads to is absent from the output, unless
/// [`pass_through`](Self::pass_through) keeps it. A node without in-edges gets a zero aggregate.
///
/// A relation is skipped if the input has no tensor for one of its node types. That is an error if
/// it leaves the output empty, or leaves a type of the input without any of the relations that
/// lead to it.
pub struct HeteroGraphConv {
    layers: BTreeMap<String, Box<dyn Conv>>,
    cross: Cross,
    pass_through: bool,
}

impl HeteroGraphConv {
    /// Builds a layer for each relation name with `layer`, in `mods.NAME` below `scope`.
    pub fn new<C: Conv + 'static>(
        relations: &[Relation],
        cross: Cross,
        mut scope: Scope,
        mut layer: impl FnMut(&Relation, Scope) -> Result<C>,
    ) -> Result<Self> {
        let mut layers = BTreeMap::<String, Box<dyn Conv>>::new();
        for relation in relations {
            if !layers.contains_key(relation.name()) {
                let built = layer(relation, scope.scope(&format!("mods.{}", relation.name())))?;
                layers.insert(relation.name().into(), Box::new(built));
            }
        }
        Ok(Self { layers, cross, pass_through: false })
    }

    /// Whether a node type that no relation leads to keeps its input rows in the output, so that
    /// the next layer can read them. They keep their width too. The default is `false`.
    #[must_use]
    pub fn pass_through(self, pass_through: bool) -> Self {
        Self { pass_through, ..self }
    }

    /// New rows for each destination type, from the rows of each node type. On a block, a type's
    /// destinations are the first of its rows.
    pub fn forward(&self, pass: &Pass, relations: &[Relation], rows: &ByType) -> Result<ByType> {
        self.run(relations, rows, |_, layer, relation, inputs| layer.apply(pass, relation, inputs))
    }

    /// The same, with the `[num_edges, heads]` attention weights of each relation that was run.
    pub fn forward_with_attention(
        &self,
        pass: &Pass,
        relations: &[Relation],
        rows: &ByType,
    ) -> Result<(ByType, Vec<Option<Tensor>>)> {
        let mut weights = vec![None; relations.len()];
        let out = self.run(relations, rows, |index, layer, relation, inputs| {
            let (out, own) = layer.apply_with_attention(pass, relation, inputs)?;
            weights[index] = Some(own);
            Ok(out)
        })?;
        Ok((out, weights))
    }

    fn run(
        &self,
        relations: &[Relation],
        rows: &ByType,
        mut apply: impl FnMut(usize, &dyn Conv, &Relation, Inputs) -> Result<Tensor>,
    ) -> Result<ByType> {
        let mut results = BTreeMap::<&str, Vec<Tensor>>::new();
        let mut skipped = Vec::new();
        for (index, relation) in relations.iter().enumerate() {
            let Some((src, dst)) = rows.get(relation.src_type()).zip(rows.get(relation.dst_type()))
            else {
                skipped.push(relation);
                continue;
            };
            let missing =
                || Error::not_found("layer for a relation", relation.name(), self.layers.keys());
            let layer = self.layers.get(relation.name()).ok_or_else(missing)?;
            let out = apply(
                index,
                &**layer,
                relation,
                (src, &dst.narrow(0, 0, relation.num_dst())?).into(),
            )
            .map_err(|error| error.within(format_args!("relation {relation}")))?;
            results.entry(relation.dst_type()).or_default().push(out);
        }
        let combine = |(name, parts): (&str, _)| Ok((name.into(), self.cross.combine(OP, parts)?));
        let mut out = results.into_iter().map(combine).collect::<Result<ByType>>()?;
        if !skipped.is_empty() {
            check_spelling(relations, rows)?;
            skipped.into_iter().try_for_each(|relation| check_skipped(relation, rows, &out))?;
        }
        for (name, own) in rows.iter().filter(|_| self.pass_through) {
            if !out.contains_key(name) {
                out.insert(name.clone(), destination_rows(relations, name, own)?);
            }
        }
        Ok(out)
    }
}

/// A missing type beside one that no relation knows is a misspelling.
fn check_spelling(relations: &[Relation], rows: &ByType) -> Result<()> {
    let known: BTreeSet<&str> =
        relations.iter().flat_map(|own| [own.src_type(), own.dst_type()]).collect();
    match rows.keys().find(|name| !known.contains(name.as_str())) {
        Some(name) => Err(Error::not_found("node type", name, known)),
        None => Ok(()),
    }
}

/// Fails if skipping `relation` cost the caller a result.
fn check_skipped(relation: &Relation, rows: &ByType, out: &ByType) -> Result<()> {
    let (src, dst) = (relation.src_type(), relation.dst_type());
    let lost = out.is_empty() || (rows.contains_key(dst) && !out.contains_key(dst));
    // A block may have no node of a type, and then needs no rows for it.
    let missing = [(src, relation.num_src()), (dst, relation.num_dst())]
        .into_iter()
        .find(|&(name, count)| count > 0 && !rows.contains_key(name));
    match missing {
        Some((name, _)) if lost => Err(Error::invalid(
            OP,
            format!(
                "the input has no rows for node type `{name}`, which relation {relation} needs; \
                 if an earlier layer dropped that type because no relation leads to it, build \
                 that layer with `pass_through(true)`, or add a reverse relation"
            ),
        )),
        _ => Ok(()),
    }
}

/// The rows of a type's destinations: on a block its first rows, and else all.
fn destination_rows(relations: &[Relation], node_type: &str, rows: &Tensor) -> Result<Tensor> {
    let into = relations.iter().find(|own| own.dst_type() == node_type).map(Relation::num_dst);
    let out_of = || relations.iter().find(|own| own.src_type() == node_type);
    match into.or_else(|| out_of().map(Relation::kept_sources)) {
        Some(count) => rows.narrow(0, 0, count),
        None => Ok(rows.clone()),
    }
}

impl std::fmt::Debug for HeteroGraphConv {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("HeteroGraphConv").finish_non_exhaustive()
    }
}

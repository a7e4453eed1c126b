//! A layer for each relation.

use std::collections::{BTreeMap, BTreeSet};

use super::{Conv, Inputs, Pass, Scope};
use crate::{Cross, Error, Relation, Result, Tensor};

type ByType = BTreeMap<String, Tensor>;

/// Runs a layer on each relation and combines the results for each destination type, like DGL's
/// `HeteroGraphConv`.
///
/// A relation is skipped if the input has no tensor for one of its node types. A node type that no
/// relation leads to is absent from the output; a node without in-edges gets a zero aggregate.
pub struct HeteroGraphConv {
    layers: BTreeMap<String, Box<dyn Conv>>,
    cross: Cross,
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
        Ok(Self { layers, cross })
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
        for (index, relation) in relations.iter().enumerate() {
            let Some((src, dst)) = rows.get(relation.src_type()).zip(rows.get(relation.dst_type()))
            else {
                // A missing type beside one that no relation knows is a misspelling.
                let known = || relations.iter().flat_map(|own| [own.src_type(), own.dst_type()]);
                match rows.keys().find(|&name| known().all(|own| own != name)) {
                    Some(name) => {
                        return Err(Error::not_found(
                            "node type",
                            name,
                            known().collect::<BTreeSet<_>>(),
                        ));
                    }
                    None => continue,
                }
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
        results
            .into_iter()
            .map(|(name, parts)| Ok((name.into(), self.cross.combine("HeteroGraphConv", parts)?)))
            .collect()
    }
}

impl std::fmt::Debug for HeteroGraphConv {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("HeteroGraphConv").finish_non_exhaustive()
    }
}

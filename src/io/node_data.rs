//! Further columns for the nodes of a graph that is loaded already.

use std::collections::BTreeMap;
use std::path::Path;

use super::heading::Meaning;
use super::source::{Source, excerpt};
use super::text::{Kind, Text, is_value, read_matrix};
use super::{Loader, detect, identify, tables};
use crate::{Features, Ids, Result, Tensor};

/// For the `fusegraph` command. It is not part of the stable interface.
#[doc(hidden)]
#[derive(Debug, Default)]
pub struct NodeData {
    pub tensors: BTreeMap<String, Tensor>,
    /// Whether the rows were matched to the nodes by their ids, and not left in the file's order.
    pub is_by_id: bool,
    pub warnings: Vec<String>,
}

/// Whether a text is numbers without a header, which have no ids.
fn is_matrix(source: &Source) -> Result<bool> {
    if tables::is_parquet(source.bytes()) || source.stated.header == Some(true) {
        return Ok(false);
    }
    let text = Text::decode(source, &mut Vec::new())?;
    let sample = text.dialect().sample(&text.content);
    let first =
        sample.iter().find(|row| sample.last().is_some_and(|last| row.width() >= last.width()));
    Ok(first.is_some_and(|row| row.cells.iter().all(|cell| is_value(cell))))
}

impl Loader {
    /// Reads tensors, a text of bare numbers, or a table with a column of ids.
    #[doc(hidden)]
    pub fn load_node_data(&self, path: &Path, nodes: &Features) -> Result<NodeData> {
        let (source, mut data) = (Source::open(path)?.stating(self.0), NodeData::default());
        let is_text = identify::describe(source.bytes()).is_none()
            || encoding_rs::Encoding::for_bom(source.bytes()).is_some();
        if !is_text && !tables::is_parquet(source.bytes()) {
            return Ok(NodeData { tensors: detect::tensors(&source)?, ..data });
        }
        if is_matrix(&source)? {
            let matrix = read_matrix(&source, Kind::Values, &mut data.warnings)?;
            let tensor =
                if let [rows, 1] = *matrix.shape() { matrix.reshape(&[rows])? } else { matrix };
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            data.tensors.insert(name.split('.').next().unwrap_or_default().into(), tensor);
            return Ok(data);
        }
        let (ids, columns) = tables::node_data(&source, &mut data.warnings)?;
        let rows: foldhash::HashMap<&str, u32> = ids.iter().map(|id| &**id).zip(0..).collect();
        let row = |node: usize| {
            let id =
                nodes.row_names().map_or_else(|| node.to_string(), |names| names[node].clone());
            rows.get(&*id).copied().ok_or_else(|| {
                source.error(format!("no row has the id `{}` of a node", excerpt(&id)))
            })
        };
        let order = Ids::trusted((0..nodes.rows()).map(row).collect::<Result<Vec<_>>>()?);
        let mut doubt = |words: String| data.warnings.push(source.error(words).to_string());
        if ids.len() > order.len() {
            doubt(format!(
                "{} rows have ids that are no nodes, and are left out; --nodes would add them",
                ids.len() - order.len()
            ));
        }
        for (name, column) in columns {
            if matches!(column.heading.meaning, Meaning::Text(_)) {
                doubt(format!(
                    "the text of `{}` becomes its places in sorted order",
                    excerpt(&name)
                ));
            }
            data.tensors.insert(name, column.tensor.gather(&order)?);
        }
        Ok(NodeData { is_by_id: true, ..data })
    }
}

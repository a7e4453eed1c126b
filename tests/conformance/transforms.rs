//! The `transforms` family.

use fusegraph::{Block, Device, HeteroGraph, Ids, Result};
use serde_json::Value;

use crate::suite::{Case, text, triple};

pub fn run(case: &Case) -> Result<()> {
    let (args, want) = (&case.json["args"], &case.json["result"]);
    if case.op() == "batch" {
        let members = args["graphs"].as_array().unwrap().iter().map(|name| case.suite.graph(name));
        let batch = HeteroGraph::batch(&members.collect::<Result<Vec<_>>>()?)?;
        case.check_graph(&HeteroGraph::batch(&batch.unbatch()?)?, want)?;
        return case.check_graph(&batch, want);
    }
    let graph = case.graph()?;
    let inputs: Vec<(String, Ids)> =
        case.stored("inputs").into_keys().map(|name| (name.clone(), case.ids(&name))).collect();
    let ids: Vec<(&str, &Ids)> = inputs.iter().map(|(name, ids)| (name.as_str(), ids)).collect();
    let got = match case.op() {
        "add_self_loop" => graph.add_self_loop()?,
        "remove_self_loop" => graph.remove_self_loop()?,
        "to_bidirected" => graph.to_bidirected()?,
        "reverse" => graph.reverse()?,
        "to_homogeneous" => graph.to_homogeneous()?,
        "node_subgraph" => graph.node_subgraph(&ids)?,
        "in_subgraph" => graph.in_subgraph(&ids)?,
        "edge_subgraph" if args["relabel_nodes"] == true => graph.edge_subgraph(&ids)?.compact()?,
        "edge_subgraph" => graph.edge_subgraph(&ids)?,
        "to_simple" => {
            let (simple, maps) = graph.to_simple()?;
            let maps =
                maps.iter().map(|map| map.to_tensor(&Device::cpu())).collect::<Result<Vec<_>>>()?;
            case.check_exact(
                graph.relations().iter().map(|relation| relation.name()).zip(&maps),
                &case.json["outputs"],
            );
            simple
        }
        "to_block" if ids.is_empty() => return check_block(case, &graph.to_block(None)?, want),
        "to_block" => {
            return check_block(case, &graph.in_subgraph(&ids)?.to_block(Some(&ids))?, want);
        }
        other => panic!("unknown transform {other}"),
    };
    case.check_graph(&got, want)
}

fn check_block(case: &Case, block: &Block, want: &Value) -> Result<()> {
    for json in want["nodes"].as_array().unwrap() {
        let nodes = if json["side"] == "src" { Block::src_nodes } else { Block::dst_nodes };
        assert_eq!(
            nodes(block, text(&json["type"]))?.iter().collect::<Vec<_>>(),
            case.integers(&json["data"]["_ID"])
        );
    }
    let edges = want["edges"].as_array().unwrap();
    assert_eq!(block.relations().len(), edges.len());
    for (relation, json) in block.relations().iter().zip(edges) {
        assert_eq!(relation.edges().collect::<Vec<_>>(), case.edges(json));
        assert_eq!(
            block.edge_ids(triple(json))?.iter().collect::<Vec<_>>(),
            case.integers(&json["data"]["_ID"])
        );
    }
    Ok(())
}

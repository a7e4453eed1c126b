//! The families of builtins, readouts and biaffine attention.

use fusegraph::builtin::*;
use fusegraph::nn::BiaffineAttention;
use fusegraph::{Cross, End, Expr, HeteroGraph, Reduce, Relation, Result, Tape, Tensor};
use fusegraph::{attend_each, concat, e, multi_edge_softmax, multi_update_all, u, v};
use serde_json::Value;

use crate::suite::{Case, Tensors, text};

pub fn reduce(name: &str) -> Reduce {
    match name {
        "sum" => Reduce::Sum,
        "mean" => Reduce::Mean,
        "max" => Reduce::Max,
        "min" => Reduce::Min,
        "std" => Reduce::Std,
        other => panic!("unknown reducer {other}"),
    }
}

pub fn cross(name: &Value) -> Cross {
    match text(name) {
        "sum" => Cross::Sum,
        "mean" => Cross::Mean,
        "max" => Cross::Max,
        "min" => Cross::Min,
        "stack" => Cross::Stack,
        other => panic!("unknown cross reducer {other}"),
    }
}

fn builtin<'a>(name: &str, operand: impl Fn(&str) -> &'a Tensor) -> Expr {
    macro_rules! binary {
        ($($function:ident)*) => {
            match name {
                "copy_u" => copy_u(operand("u")),
                "copy_e" => copy_e(operand("e")),
                $(stringify!($function) => $function(operand(&name[..1]), operand(&name[6..])),)*
                other => panic!("unknown builtin {other}"),
            }
        };
    }
    binary!(u_add_v u_sub_v u_mul_v u_div_v u_dot_v u_add_e u_sub_e u_mul_e u_div_e u_dot_e
        v_add_u v_sub_u v_mul_u v_div_u v_dot_u v_add_e v_sub_e v_mul_e v_div_e v_dot_e
        e_add_u e_sub_u e_mul_u e_div_u e_dot_u e_add_v e_sub_v e_mul_v e_div_v e_dot_v)
}

/// Checks `forward`'s outputs and gradients, fused and materialized.
fn check(
    case: &Case,
    forward: impl Fn(&HeteroGraph, &[Relation], &Tensors) -> Result<Tensors>,
) -> Result<()> {
    let graph = case.graph()?;
    for relations in
        [graph.relations().to_vec(), graph.relations().iter().map(Relation::materialized).collect()]
    {
        let tape = Tape::new();
        let inputs: Tensors = case
            .floats("inputs")
            .into_iter()
            .map(|(name, input)| (name, tape.watch(&input)))
            .collect();
        let outputs = forward(&graph, &relations, &inputs)?;
        case.check("outputs", &outputs);
        let gradients = tape.backward(&case.loss(&outputs)?)?;
        case.check(
            "grads",
            &inputs
                .iter()
                .map(|(name, input)| (name.clone(), gradients.get(input).unwrap().clone()))
                .collect(),
        );
    }
    Ok(())
}

fn by_relation(relations: &[Relation], tensors: Vec<Tensor>) -> Tensors {
    relations.iter().map(|relation| relation.name().into()).zip(tensors).collect()
}

pub fn run(case: &Case) -> Result<()> {
    let args = &case.json["args"];
    let by = if args["norm_by"] == "src" { End::Src } else { End::Dst };
    check(case, |graph, relations, inputs| {
        let (first, message) =
            (&relations[0], || builtin(text(&args["message"]), |side| &inputs[side]));
        let out = match (text(&case.json["family"]), case.op()) {
            ("gspmm", "update_all") => {
                first.update_all(message(), reduce(text(&args["reduce"])))?
            }
            ("gsddmm", "apply_edges") => first.apply_edges(message())?,
            ("edge_softmax", "edge_softmax") => first.edge_softmax(e(&inputs["logits"]), by)?,
            ("hetero", "edge_softmax") => {
                let scores =
                    relations.iter().map(|relation| (relation, e(&inputs[relation.name()])));
                return Ok(by_relation(relations, multi_edge_softmax(scores, by)?));
            }
            ("hetero", "multi_update_all") => {
                let messages = relations.iter().map(|relation| {
                    let key = |side: &str| {
                        format!(
                            "{side}.{}",
                            if side == "u" { relation.src_type() } else { relation.name() }
                        )
                    };
                    (
                        relation,
                        builtin(text(&args["message"]), |side| &inputs[&key(side)]),
                        reduce(text(&args["reduce"])),
                    )
                });
                return multi_update_all(messages, cross(&args["cross_reducer"]));
            }
            ("readout", op) => match op.split_once('_').unwrap() {
                ("softmax", "nodes") => graph.softmax_nodes("_N", &inputs["feat"])?,
                ("softmax", "edges") => graph.softmax_edges("_E", &inputs["feat"])?,
                (how, "nodes") => graph.readout_nodes("_N", &inputs["feat"], reduce(how))?,
                (how, "edges") => graph.readout_edges("_E", &inputs["feat"], reduce(how))?,
                _ => panic!("unknown readout {op}"),
            },
            other => panic!("unknown kind of case {other:?}"),
        };
        Ok([("out".into(), out)].into())
    })
}

/// The layer's score, and the formula written out literally.
pub fn biaffine(case: &Case) -> Result<()> {
    assert_eq!(case.op(), "biaffine");
    [false, true].into_iter().try_for_each(|literal| {
        check(case, |_, relations, inputs| {
            let (h, a) = (&inputs["h"], &inputs["A"]);
            let score = match literal {
                true => concat([u(h), 1.0.into()]).matmul(a).dot(concat([v(h), 1.0.into()])),
                false => BiaffineAttention::score(h, h, a)?,
            };
            Ok(by_relation(relations, attend_each(relations, score, u(h))?))
        })
    })
}

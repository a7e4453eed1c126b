//! The `edge_layers` family.

use fusegraph::nn::*;
use fusegraph::{Relation, Result, Tensor};
use serde_json::Value;

use crate::common::device;
use crate::layers::{Args, Forward, compare, inputs_of};
use crate::messages::reduce;
use crate::suite::{Case, Tensors, numbers, text};

/// The network whose widths the argument `name` lists, in the scope of that name.
fn mlp(args: &Args, name: &str, scope: &mut Scope) -> Result<Mlp> {
    let widths = numbers(&args.0[name]);
    let [from, ref hidden @ .., to] = widths[..] else { panic!("{name} has widths {widths:?}") };
    Mlp::builder(from, to).hidden(hidden.to_vec()).build(scope.scope(name))
}

fn each<T>(names: &Value, parse: fn(&str) -> T) -> Vec<T> {
    names.as_array().unwrap().iter().map(text).map(parse).collect()
}

fn scaler(name: &str) -> Scaler {
    match name {
        "identity" => Scaler::Identity,
        "amplification" => Scaler::Amplification,
        "attenuation" => Scaler::Attenuation,
        other => panic!("unknown scaler {other}"),
    }
}

fn conv(op: &str, args: &Args, mut scope: Scope) -> Result<Box<dyn Conv>> {
    Ok(match op {
        "CFConv" => {
            let [from, edge, hidden, to] =
                ["node_in_feats", "edge_in_feats", "hidden_feats", "out_feats"]
                    .map(|name| args.size(name));
            Box::new(CfConv::builder(from, edge, hidden, to).build(scope)?)
        }
        "GINEConv" => Box::new(
            GineConv::builder()
                .learn_eps(args.flag("learn_eps", false))
                .build(mlp(args, "apply_func", &mut scope)?, scope)?,
        ),
        "EdgeConv" => Box::new(
            EdgeConv::builder(args.size("in_feat"), args.size("out_feat"))
                .batch_norm(args.flag("batch_norm", false))
                .build(scope)?,
        ),
        "NNConv" => Box::new(
            NnConv::builder(args.widths("in_feats").0, args.size("out_feats"))
                .dst_width(args.widths("in_feats").1)
                .reduce(reduce(text(&args.0["aggregator_type"])))
                .residual(args.flag("residual", false))
                .bias(args.flag("bias", true))
                .build(mlp(args, "edge_func", &mut scope)?, scope)?,
        ),
        other => panic!("unknown layer {other}"),
    })
}

fn one(out: Result<Tensor>) -> Result<Tensors> {
    Ok([("out".into(), out?)].into())
}

fn two(second: &str, results: Result<(Tensor, Tensor)>) -> Result<Tensors> {
    results.map(|(out, other)| [("out".into(), out), (second.into(), other)].into())
}

pub fn run(case: &Case) -> Result<()> {
    let (graph, args) = (&case.graph()?, Args(&case.json["args"]));
    let mut relation = graph.sole_relation()?.clone();
    if case.json["without_self_loops"] == true {
        let (src, dst): (Vec<_>, Vec<_>) = relation.edges().filter(|(src, dst)| src != dst).unzip();
        relation = Relation::new(relation.num_src(), relation.num_dst(), &src, &dst)?;
    }
    let mut params = Params::with_dtype(&device(), 0, case.dtype)?;
    let (relation, mut scope) = (&relation, params.scope(""));
    let edge_width = args.optional("edge_feat_size").filter(|&width| width > 0);
    let forward: Forward = match case.op() {
        "EGNNConv" => {
            let [from, hidden, to] = ["in_size", "hidden_size", "out_size"].map(|n| args.size(n));
            let layer = EgnnConv::builder(from, hidden, to).edge_width(edge_width).build(scope)?;
            Box::new(move |pass, x| {
                two("coord", layer.forward(pass, relation, inputs_of(x), &x["coord_feat"]))
            })
        }
        "GatedGCNConv" => {
            let [from, edge, to] =
                ["input_feats", "edge_feats", "output_feats"].map(|n| args.size(n));
            let layer = GatedGcnConv::builder(from, edge, to)
                .batch_norm(args.flag("batch_norm", true))
                .residual(args.flag("residual", true))
                .build(scope)?;
            Box::new(move |pass, x| two("edge", layer.forward(pass, relation, inputs_of(x))))
        }
        "PNAConv" => {
            let delta = args.0["delta"].as_f64().unwrap();
            let layer = PnaConv::builder(args.size("in_size"), args.size("out_size"), delta)
                .reducers(each(&args.0["aggregators"], reduce))
                .scalers(each(&args.0["scalers"], scaler))
                .towers(args.optional("num_towers").unwrap_or(1))
                .edge_width(edge_width)
                .residual(args.flag("residual", true))
                .build(scope)?;
            Box::new(move |pass, x| one(layer.forward(pass, graph, inputs_of(x))))
        }
        "MeshGraphNetBlock" => {
            let layer =
                MeshGraphNetBlock::builder(args.size("node_feats"), args.size("edge_feats"))
                    .hidden(numbers(&args.0["hidden_feats"]))
                    .build(scope)?;
            Box::new(move |pass, x| two("edge", layer.forward(pass, relation, inputs_of(x))))
        }
        "GlobalAttentionPooling" => {
            let mut layer = GlobalAttentionPooling::new(mlp(&args, "gate_nn", &mut scope)?);
            if args.0.get("feat_nn").is_some() {
                layer = layer.features(mlp(&args, "feat_nn", &mut scope)?);
            }
            Box::new(move |pass, x| one(layer.forward(pass, graph, "_N", &x["feat"])))
        }
        "GRUCell" => {
            let cell = GruCell::builder(args.size("input_size"), args.size("hidden_size"))
                .bias(args.flag("bias", true))
                .build(scope)?;
            Box::new(move |pass, x| one(cell.forward(pass, &x["input"], &x["hx"])))
        }
        op => {
            let layer = conv(op, &args, scope)?;
            Box::new(move |pass, x| one(layer.forward(pass, relation, inputs_of(x))))
        }
    };
    compare(case, params, forward)
}

//! The `layers` and `training` families.

use fusegraph::nn::*;
use fusegraph::optim::Optimizer;
use fusegraph::{Result, Tensor};
use serde_json::Value;

use crate::common::device;
use crate::messages::{cross, reduce};
use crate::suite::{Case, Tensors, number, numbers, text};

/// A constructor's keyword arguments.
pub struct Args<'a>(pub &'a Value);

impl Args<'_> {
    pub fn size(&self, name: &str) -> usize {
        number(&self.0[name])
    }

    pub fn optional(&self, name: &str) -> Option<usize> {
        self.0.get(name).map(number)
    }

    pub fn flag(&self, name: &str, default: bool) -> bool {
        self.0[name].as_bool().unwrap_or(default)
    }

    /// An input width, or a pair of them.
    pub fn widths(&self, name: &str) -> (usize, Option<usize>) {
        let widths = &self.0[name];
        if widths.is_array() {
            (number(&widths[0]), Some(number(&widths[1])))
        } else {
            (number(widths), None)
        }
    }
}

fn conv(op: &str, args: &Args, stored: &Tensors, mut scope: Scope) -> Result<Box<dyn Conv>> {
    macro_rules! attention {
        ($layer:ident, $($size:literal),*) => {
            $layer::builder(args.widths("in_feats").0, $(args.size($size)),*)
                .heads(args.size("num_heads"))
                .dst_width(args.widths("in_feats").1)
        };
    }
    macro_rules! gat {
        ($($arguments:tt)*) => {
            attention!($($arguments)*)
                .residual(args.flag("residual", false))
                .bias(args.flag("bias", true))
                .negative_slope(args.0["negative_slope"].as_f64().unwrap_or(0.2))
        };
    }
    Ok(match op {
        "GATConv" => Box::new(gat!(GatConv, "out_feats").build(scope)?),
        "GATv2Conv" => Box::new(
            gat!(GatV2Conv, "out_feats")
                .share_weights(args.flag("share_weights", false))
                .build(scope)?,
        ),
        "EdgeGATConv" => Box::new(gat!(EdgeGatConv, "edge_feats", "out_feats").build(scope)?),
        "DotGatConv" => Box::new(attention!(DotGatConv, "out_feats").build(scope)?),
        "GraphConv" => {
            let norms = [("none", Norm::None), ("left", Norm::Left), ("right", Norm::Right)];
            let norm = norms
                .into_iter()
                .find(|norm| args.0["norm"] == norm.0)
                .map_or(Norm::Both, |norm| norm.1);
            Box::new(
                GraphConv::builder(args.size("in_feats"), args.size("out_feats"))
                    .norm(norm)
                    .build(scope)?,
            )
        }
        "SAGEConv" => {
            let kinds =
                [("mean", Aggregator::Mean), ("gcn", Aggregator::Gcn), ("pool", Aggregator::Pool)];
            let kind =
                kinds.into_iter().find(|kind| args.0["aggregator_type"] == kind.0).unwrap().1;
            let (src, dst) = args.widths("in_feats");
            Box::new(
                SageConv::builder(src, args.size("out_feats"))
                    .dst_width(dst)
                    .aggregator(kind)
                    .build(scope)?,
            )
        }
        "GINConv" => {
            let shape = stored["apply_func.weight"].shape();
            let function = Linear::builder(shape[1], shape[0]).build(scope.scope("apply_func"))?;
            let builder = GinConv::builder().reduce(reduce(text(&args.0["aggregator_type"])));
            Box::new(builder.learn_eps(args.flag("learn_eps", false)).build(function, scope)?)
        }
        "TransformerConv" => {
            let (src, dst) = args.widths("in_channels");
            let builder = TransformerConv::builder(src, args.size("out_channels"))
                .heads(args.size("heads"))
                .dst_width(dst);
            let builder = builder.concat(args.flag("concat", true)).beta(args.flag("beta", false));
            Box::new(
                builder
                    .root_weight(args.flag("root_weight", true))
                    .edge_width(args.optional("edge_dim"))
                    .build(scope)?,
            )
        }
        other => panic!("unknown layer {other}"),
    })
}

pub fn inputs_of(tensors: &Tensors) -> Inputs<'_> {
    let nodes = tensors
        .get("feat")
        .map_or_else(|| (&tensors["feat_src"], &tensors["feat_dst"]).into(), Inputs::from);
    let edges = ["edge_weight", "edge_feat", "edge_feats", "efeat", "edge_attr", "norm"]
        .into_iter()
        .filter_map(|name| tensors.get(name));
    edges.fold(nodes, Inputs::with_edges)
}

pub type Forward<'a> = Box<dyn Fn(&Pass, &Tensors) -> Result<Tensors> + 'a>;

pub fn run(case: &Case) -> Result<()> {
    let (graph, args, stored) = (case.graph()?, Args(&case.json["args"]), case.stored("params"));
    let mut params = Params::with_dtype(&device(), 0, case.dtype)?;
    let (relations, scope) = (graph.relations(), params.scope(""));
    let out = |tensor: Result<Tensor>| Ok([("out".into(), tensor?)].into());
    let forward: Forward = match case.op() {
        "HeteroGraphConv" => {
            let inner = |_: &_, scope: Scope| {
                conv(text(&args.0["layer"]), &Args(&args.0["layer_args"]), &stored, scope)
            };
            let layer = HeteroGraphConv::new(relations, cross(&args.0["aggregate"]), scope, inner)?;
            Box::new(move |pass, inputs| layer.forward(pass, relations, inputs))
        }
        "RelGraphConv" => {
            let builder = RelGraphConv::builder(
                args.size("in_feat"),
                args.size("out_feat"),
                args.size("num_rels"),
            );
            let layer = builder
                .bases(args.optional("num_bases"))
                .self_loop(args.flag("self_loop", true))
                .bias(args.flag("bias", true))
                .build(scope)?;
            Box::new(move |pass, inputs| {
                out(layer.forward(pass, &relations[0], inputs_of(inputs), &case.ids("etypes")))
            })
        }
        "HGTConv" => {
            let [from, to, nodes, edges] =
                ["in_size", "head_size", "num_ntypes", "num_etypes"].map(|name| args.size(name));
            let layer = HgtConv::builder(from, to, nodes, edges)
                .heads(args.size("num_heads"))
                .norm(args.flag("use_norm", false))
                .build(scope)?;
            Box::new(move |pass, inputs| {
                out(layer.forward(
                    pass,
                    &relations[0],
                    &inputs["feat"],
                    &case.ids("ntype"),
                    &case.ids("etype"),
                ))
            })
        }
        op => {
            let layer = conv(op, &args, &stored, scope)?;
            Box::new(move |pass, inputs| out(layer.forward(pass, &relations[0], inputs_of(inputs))))
        }
    };
    compare(case, params, forward)
}

/// Loads the case's weights, and checks the outputs and the gradients of `forward`.
pub fn compare(case: &Case, mut params: Params, forward: Forward) -> Result<()> {
    params.load(&case.stored("params"))?;
    let training = case.json["training"] == true;
    let pass = if training { params.train()? } else { params.eval_with_gradients() };
    let inputs: Tensors =
        case.floats("inputs").into_iter().map(|(name, input)| (name, pass.watch(&input))).collect();
    let outputs = forward(&pass, &inputs)?;
    case.check("outputs", &outputs);
    assert!(outputs.values().all(|output| output.dtype() == case.dtype));
    let gradients = pass.backward(&case.loss(&outputs)?)?;
    // Rounding moves inputs across the kinks of activations, where a gradient jumps.
    let limit = if case.dtype.size() == 2 { 6.0 * case.limit } else { case.limit };
    check_gradients(&Case { limit, ..*case }, &params, &inputs, &gradients)
}

fn check_gradients(
    case: &Case,
    params: &Params,
    inputs: &Tensors,
    gradients: &ParamGradients,
) -> Result<()> {
    let named = case.stored("grads").into_keys().map(|name| {
        let gradient = inputs
            .get(&name)
            .map_or_else(|| gradients.named(params, &name), |input| gradients.get(input))?;
        Ok((name, gradient.clone()))
    });
    case.check("grads", &named.collect::<Result<_>>()?);
    Ok(())
}

/// The two-layer GAT of `generate/gat.py`, with the weights still to load.
pub fn gat(case: &Case, params: &mut Params) -> Result<impl Module + use<>> {
    let (args, relation) = (Args(&case.json["args"]), case.graph()?.sole_relation()?.clone());
    let (hidden, heads) = (args.size("hidden"), numbers(&args.0["heads"]));
    let first = GatConv::builder(args.size("in_feats"), hidden)
        .heads(heads[0])
        .build(params.scope("layers.0"))?;
    let second = GatConv::builder(hidden * heads[0], args.size("classes"))
        .heads(heads[1])
        .build(params.scope("layers.1"))?;
    Ok(move |pass: &Pass, features: &Tensor| {
        second
            .forward(pass, &relation, &first.forward(pass, &relation, features)?.elu()?.flatten()?)?
            .mean(1)
    })
}

pub fn training(case: &Case) -> Result<()> {
    assert_eq!(case.op(), "gat");
    let mut params = Params::with_dtype(&device(), 0, case.dtype)?;
    let (model, adam) = (gat(case, &mut params)?, &case.json["args"]["adam"]);
    params.load(&case.stored("params"))?;
    let real = |value: &Value| value.as_f64().unwrap();
    let optimizer =
        Optimizer::adam(real(&adam["lr"])).betas(real(&adam["betas"][0]), real(&adam["betas"][1]));
    let mut optimizer =
        optimizer.epsilon(real(&adam["eps"])).weight_decay(real(&adam["weight_decay"]));
    let (features, nodes) = (&case.floats("inputs")["feat"], case.ids("train_ids"));
    let (labels, mut losses) = (case.ids("labels").gather(&nodes)?, Vec::new());
    for step in 0..number(&case.json["args"]["steps"]) {
        let pass = params.train()?;
        losses.push(model.forward(&pass, features)?.gather(&nodes)?.cross_entropy(&labels)?);
        let gradients = pass.backward(&losses[step])?;
        if step == 0 {
            check_gradients(case, &params, &Tensors::new(), &gradients)?;
        }
        optimizer.step(&mut params, gradients)?;
    }
    let losses = Tensor::stack(&losses.iter().collect::<Vec<_>>(), 0)?;
    case.check(
        "outputs",
        &[("losses".into(), losses), ("logits".into(), model.forward(&params.eval(), features)?)]
            .into(),
    );
    Ok(())
}

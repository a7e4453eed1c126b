//! What a training pass must keep as inference has it, and what it must carry to the optimizer.

use fusegraph::nn::*;
use fusegraph::optim::Optimizer;
use fusegraph::{Error, HeteroGraph, Reduce, Relation, Result, Tape, Tensor, e, sample, u};

use crate::common::*;

#[test]
fn a_watched_intermediate_has_a_gradient_and_passes_it_on() -> Result<()> {
    let tape = Tape::new();
    let x = tape.watch(&tensor(&[3.0], &[1]));
    let square = tape.watch(&x.mul(&x)?);
    let gradients = tape.backward(&square.mul(&x)?.add(&square)?)?;
    assert_eq!([gradients.get(&square)?.item()?, gradients.get(&x)?.item()?], [4.0, 33.0]);
    Ok(())
}

#[test]
fn edge_dropout_keeps_shapes_and_final_masks() -> Result<()> {
    let (mut params, x) = (Params::new(&device(), 0)?, tensor(&[1.0, 1.0], &[2]));
    let (relation, pass) = (Relation::new(2, 2, &[0; 40], &[0, 1].repeat(20))?, params.train()?);
    let spread = Appnp::new(2, 0.1).edge_dropout(0.5).forward(&pass, &relation, &x)?;
    assert_eq!(spread.shape(), [2]);
    assert_fails(Appnp::new(2, f64::NAN).forward(&pass, &relation, &x), "alpha");

    let keep = tensor(&[1.0, 0.0].repeat(20), &[40]);
    let message = pass.edge_dropout(u(&x).mask(e(&keep)), 0.5)?;
    assert_eq!(values(&relation.update_all(message.clone(), Reduce::Max)?), [2.0, 0.0]);
    let sums = values(&relation.update_all(message, Reduce::Sum)?);
    assert!((2.0..40.0).contains(&sums[0]) && sums[1] == 0.0, "{sums:?}");
    Ok(())
}

#[test]
fn shared_weights_are_stored_under_both_names() -> Result<()> {
    let mut params = Params::new(&device(), 0)?;
    GatV2Conv::builder(3, 2).share_weights(true).build(params.scope("gat"))?;
    let state = params.state()?;
    assert_eq!(values(&state["gat.fc_dst.weight"]), values(&state["gat.fc_src.weight"]));
    assert_eq!((params.shapes().len(), state.len()), (3, 5));
    params.load(&state)
}

#[test]
fn batch_norm_counts_every_call_in_a_pass() -> Result<()> {
    let mut params = Params::new(&device(), 0)?;
    let (norm, x) = (BatchNorm::new(1, params.scope(""))?, tensor(&[9.0, 11.0], &[2, 1]));
    let pass = params.train()?;
    let loss = norm.forward(&pass, &x)?.add(&norm.forward(&pass, &x)?)?.sum_all()?;
    Optimizer::adam(0.0).step(&mut params, pass.backward(&loss)?)?;
    let state = params.state()?;
    assert_eq!(state["num_batches_tracked"].item()?, 2.0);
    assert_close(&state["running_mean"], &tensor(&[1.9], &[1]), 1e-6, "mean");
    Ok(())
}

#[test]
fn one_optimizer_refuses_the_state_of_another() -> Result<()> {
    let mut params = Params::new(&device(), 0)?;
    Linear::builder(2, 2).build(params.scope(""))?;
    let state = Optimizer::adam(0.1).state(&params)?;
    assert_fails(Optimizer::sgd(0.1, 0.9).load(&params, &state), "another optimizer");
    Ok(())
}

#[test]
fn an_error_keeps_its_kind_within_a_graph_operation() -> Result<()> {
    let (device, mut graph) = (fresh_device(), HeteroGraph::homogeneous(1000, &[0], &[0])?);
    graph.nodes_mut("_N")?.insert("x", Tensor::randn(&[1000, 100], 0, &device)?)?;
    device.set_memory_limit(Some(500_000.into()));
    let batch = HeteroGraph::batch([&graph, &graph]);
    assert!(matches!(batch, Err(Error::OutOfMemory { budget: 500_000, .. })));
    assert!(matches!(HeteroGraph::homogeneous(2, &[0, 1], &[0]), Err(Error::Shape { .. })));
    assert_fails(sample::negative_edges(graph.sole_relation()?, 1 << 32, 0), "edges");
    Ok(())
}

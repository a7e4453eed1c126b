//! The budget, and what does and does not allocate. Each test counts on a device of its own.

use fusegraph::nn::{Conv, GatConv, Params};
use fusegraph::optim::Optimizer;
use fusegraph::{
    DType, Device, End, Error, Expr, Ids, Metric, Reduce, Result, Tape, Tensor, e, u, v,
};

use crate::common::*;

/// The most bytes that `work` holds beyond those live before it.
fn extra_peak<T>(device: &Device, work: impl FnOnce() -> Result<T>) -> usize {
    device.reset_peak();
    let before = device.memory_stats().live;
    work().unwrap();
    device.memory_stats().peak - before
}

#[test]
fn a_result_past_the_budget_is_refused_and_the_device_goes_on() -> Result<()> {
    let device = fresh_device();
    device.set_memory_limit(Some("500MiB".parse()?));
    let points = Tensor::randn(&[160_080, 3], 0, &device)?;
    let error = points.matmul(&points.t()?).unwrap_err();
    assert!(matches!(error, Error::OutOfMemory { needed: 102_502_425_600, .. }));
    for part in ["matmul", "[160080, 160080]", "95.5 GiB", "500MiB", "top_k"] {
        assert!(error.to_string().contains(part), "{error}");
    }
    assert_eq!(points.t()?.matmul(&points)?.shape(), [3, 3]);
    device.set_memory_limit(None);
    assert_fails(Tensor::zeros(&[1 << 46], DType::F32, &device), "what is free");
    Ok(())
}

#[test]
#[ignore = "takes several seconds, and hours on the simulator"]
fn large_top_ten_fits_in_100_mb() -> Result<()> {
    let device = fresh_device();
    device.set_memory_limit(Some("100MB".parse()?));
    let points = Tensor::randn(&[160_080, 3], 0, &device)?;
    let (_, ids) = points.top_k(&points, 10, Metric::Dot)?;
    for row in (0..160_080).step_by(8001) {
        let scores = values(&points.matmul(&points.narrow(0, row, 1)?.t()?)?);
        let mut sorted = scores.clone();
        sorted.sort_by(|a, b| b.total_cmp(a));
        assert!(
            values(&ids.narrow(0, row, 1)?).iter().zip(sorted).all(|(&id, want)| (scores
                [id as usize]
                - want)
                .abs()
                < 1e-5)
        );
    }
    Ok(())
}

#[test]
fn a_transposed_product_copies_nothing_and_repeats_leave_memory_flat() -> Result<()> {
    let (device, rows) = (fresh_device(), if small_sizes() { 3000 } else { 3_000_000 });
    let (a, b) = (
        Tensor::randn(&[rows, 1], 0, &device)?.abs()?,
        Tensor::randn(&[rows, 1], 1, &device)?.abs()?,
    );
    let want: f64 = values(&a).iter().zip(values(&b)).map(|(a, b)| a * b).sum();
    assert!((a.t()?.matmul(&b)?.item()? / want - 1.0).abs() < 1e-5);
    let before = device.memory_stats();
    let repeats = setting("FUSEGRAPH_REPEATS", 20);
    assert!(
        extra_peak(&device, || (0..repeats).try_for_each(|_| a.t()?.matmul(&b).map(drop))) < 1024
    );
    let after = device.memory_stats();
    assert_eq!(
        (after.live, after.pooled, after.system_allocations),
        (before.live, before.pooled, before.system_allocations)
    );
    Ok(())
}

#[test]
fn masking_makes_no_temporary_of_the_inputs_size() -> Result<()> {
    let (device, relation) = (fresh_device(), random_relation(30, 30, 8192, 0));
    let x = Tensor::randn(&[8192, 4], 0, &device)?;
    let keep = x.relu()?.cast(DType::Bool)?;
    let (rows, row_keep, masked) =
        (x.reshape(&[32, 1024])?, keep.reshape(&[32, 1024])?, e(&x).mask(e(&keep)));
    let (size, slack) = (8192 * 4 * 4, 8192 * 4);
    relation.argmax(masked.clone())?;
    assert!(extra_peak(&device, || relation.edge_softmax(masked.clone(), End::Dst)) < size + slack);
    assert!(extra_peak(&device, || relation.update_all(masked.clone(), Reduce::Max)) < slack);
    assert!(extra_peak(&device, || relation.argmax(masked.clone())) < slack);
    assert!(extra_peak(&device, || rows.masked_softmax(&row_keep)) < size + slack);
    assert!(extra_peak(&device, || rows.masked_max(&row_keep)) < slack);
    assert!(extra_peak(&device, || rows.masked_argmax(&row_keep)) < slack);
    Ok(())
}

/// A score that fuses, and one that runs in strips. The simulator is too slow for enough edges to
/// fill a strip, and takes the first alone.
#[test]
fn custom_scores_need_at_most_32_bytes_an_edge() {
    let scores: [fn(&Tensor, &Tensor) -> Expr; 2] = [
        |h, _| (u(h) - v(h)).abs().tanh().sum(),
        |h, w| (u(h) * v(h)).relu().matmul(w).tanh().sum(),
    ];
    let (few, count) =
        if small_sizes() { (300, 1) } else { (if on_cuda() { 300_000 } else { 70_000 }, 2) };
    for score in &scores[..count] {
        let [small, large] = [few, 3 * few].map(|edges| {
            let (device, relation, tape) =
                (fresh_device(), random_relation(300, 300, edges, 0), Tape::new());
            let [h, w] = [[300, 300], [300, 4]]
                .map(|shape| tape.watch(&Tensor::randn(&shape, 0, &device).unwrap()));
            extra_peak(&device, || {
                tape.backward(&relation.attend(score(&h, &w), u(&h))?.sum_all()?)
            })
        });
        assert!(large <= small + 32 * 2 * few, "{small} bytes, and then {large}");
    }
}

#[test]
fn memory_levels_off_over_steps_on_new_graphs_with_every_loss_kept() -> Result<()> {
    let (device, steps) = (fresh_device(), if small_sizes() { 600 } else { 5000 });
    let mut params = Params::new(&device, 0)?;
    let layer = GatConv::builder(8, 4).heads(2).dropout(0.1).build(params.scope(""))?;
    let (mut adam, mut losses, mut levels) = (Optimizer::adam(0.01), Vec::new(), Vec::new());
    for step in 0..steps {
        let nodes = 20 + step * 7919 % if small_sizes() { 20 } else { 400 };
        let (relation, x) = (
            random_relation(nodes, nodes, 3 * nodes, step as u64),
            Tensor::randn(&[nodes, 8], 0, &device)?,
        );
        let pass = params.train()?;
        losses.push(
            layer
                .forward(&pass, &relation, &x)?
                .mean(1)?
                .cross_entropy(&Ids::new(&vec![1; nodes])?)?,
        );
        adam.step(&mut params, pass.backward(&losses[step])?)?;
        drop((relation, x));
        // A kept loss holds its own smallest block, and nothing else.
        let stats = device.memory_stats();
        levels.push((stats.live - 256 * losses.len(), stats.pooled));
    }
    assert!(levels.iter().all(|level| level.0 == levels[0].0));
    // The pool goes up and down by a few blocks, so each half of the run is judged by its most.
    let [early, late] = [&levels[..steps / 2], &levels[steps / 2..]]
        .map(|half| half.iter().map(|level| level.1).max().unwrap());
    assert!(late <= early * 21 / 20, "{early} pooled bytes, and then {late}");
    Ok(())
}

#[test]
fn a_dropped_graph_frees_its_forms_and_the_pool_can_be_released() -> Result<()> {
    let (device, relation) = (fresh_device(), random_relation(100, 100, 5000, 0));
    let x = Tensor::randn(&[100, 4], 0, &device)?;
    let before = device.memory_stats().live;
    relation.update_all(u(&x), Reduce::Mean)?;
    assert!(device.memory_stats().live >= before + 4 * 5000);
    drop(relation);
    let stats = device.memory_stats();
    assert!(stats.live == before && stats.pooled > 0 && stats.peak > stats.live);
    device.release_cached();
    assert_eq!(device.memory_stats().pooled, 0);
    Ok(())
}

//! Sparse products with sides from 1 to 2,000 and few entries, where a kernel that rounds its
//! tiles up would read out of bounds. `FUSEGRAPH_SHAPES` sets how many.

use std::collections::BTreeMap;

use fusegraph::{DType, Device, Reduce, Result, Rng, Tape, Tensor, e, u};

use crate::common::*;

const LARGEST: usize = 2000;

/// Checks that the given rows of a matrix have these values, and that all others are zero.
fn check_rows(got: &Tensor, want: &BTreeMap<usize, Vec<f64>>, what: &str) -> Result<()> {
    let (got, width) = (got.detach().to(&Device::cpu())?, got.shape()[1]);
    let zeros = vec![0; width * got.dtype().size()];
    for (row, bytes) in got.to_bytes()?.chunks(zeros.len()).enumerate() {
        let Some(want) = want.get(&row) else {
            assert!(bytes == zeros, "{what}: row {row} is not zero");
            continue;
        };
        let limit = if got.dtype() == DType::F64 { 1e-11 } else { 1e-5 };
        let scale = want.iter().fold(1f64, |largest, x| largest.max(x.abs()))
            * (width as f64).sqrt().max(10.0);
        let own = values(&got.narrow(0, row, 1)?);
        assert!(
            own.iter().zip(want).all(|(a, b)| (a - b).abs() <= limit * scale),
            "{what}: row {row}"
        );
    }
    Ok(())
}

fn check(seed: usize, numbers: &[f64], pools: &[Tensor; 2]) -> Result<()> {
    let mut rng = Rng::new(seed as u64);
    let mut side = || match rng.below(2) {
        0 => 1 + rng.below(LARGEST),
        _ => (LARGEST as f64).powf(rng.uniform()) as usize,
    };
    let (rows, columns, width) = if seed == 0 { (956, 1, 1612) } else { (side(), side(), side()) };
    let entries = if seed == 0 { 1 } else { 1 + rng.below(40) };
    let what = &format!("{rows} x {columns} with {entries} entries, times {columns} x {width}");

    // Each tensor is the numbers from its own start, in an allocation of exactly its size.
    let (relation, tape, pool) =
        (random_relation(columns, rows, entries, seed as u64), Tape::new(), &pools[seed % 2]);
    let tensor = |start, shape: [usize; 2]| {
        Tensor::from_bytes(
            &pool.narrow(0, start, shape[0] * shape[1])?.to_bytes()?,
            &shape,
            pool.dtype(),
            &device(),
        )
    };
    let (x, weights) =
        (tape.watch(&tensor(0, [columns, width])?), tape.watch(&tensor(1, [entries, 1])?));
    let out = relation.update_all(u(&x) * e(&weights), Reduce::Sum)?;
    let gradients = tape.backward_from(&[(&out, &tensor(2, [rows, width])?)])?;

    let [mut sums, mut d_x, mut d_weights] = [const { BTreeMap::new() }; 3];
    for (edge, (src, dst)) in relation.edges().enumerate() {
        let (x, upstream) =
            (&numbers[src * width..][..width], &numbers[2 + dst * width..][..width]);
        for (rows, row, addend) in [(&mut sums, dst, x), (&mut d_x, src, upstream)] {
            let sum: &mut Vec<f64> = rows.entry(row).or_insert_with(|| vec![0.0; width]);
            sum.iter_mut().zip(addend).for_each(|(sum, value)| *sum += numbers[1 + edge] * value);
        }
        d_weights.insert(edge, vec![x.iter().zip(upstream).map(|(a, b)| a * b).sum()]);
    }
    check_rows(&out, &sums, what)?;
    check_rows(gradients.get(&x)?, &d_x, what)?;
    check_rows(gradients.get(&weights)?, &d_weights, what)
}

#[test]
fn sparse_products_equal_a_plain_loop() -> Result<()> {
    let single = Tensor::randn(&[LARGEST * LARGEST + 2], 0, &Device::cpu())?;
    let (numbers, pools) = (values(&single), [single.cast(DType::F64)?, single]);
    let count = setting("FUSEGRAPH_SHAPES", if small_sizes() { 4 } else { 200 });
    in_parallel(count, |seed| check(seed, &numbers, &pools).unwrap());
    Ok(())
}

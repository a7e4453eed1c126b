//! Trains an interatomic potential on forces, and then runs molecular dynamics with it.
//!
//!     cargo run --release --example forces -- TRAIN.xyz TEST.xyz [STEPS]
//!
//! The files are extended XYZ with energies and forces, in eV and Å, of molecules or periodic cells.

use std::f64::consts::PI;

use fusegraph::geometry::radius_graph;
use fusegraph::nn::{Activation, Params, Pass, SchNet};
use fusegraph::optim::Optimizer;
use fusegraph::{DType, Device, Error, Ids, Reduce, Result, Rng, Tensor, io};

const CUTOFF: f64 = 5.0;
const BATCH: usize = 32;
/// In femtoseconds, and the unit of time that Å, eV and atomic masses give.
const TIME_STEP: f64 = 0.25;
const TIME_UNIT: f64 = 10.1805;

/// Some frames of a file, on a device.
struct Frames {
    sizes: Vec<usize>,
    species: Ids,
    positions: Tensor,
    forces: Tensor,
    cells: Tensor,
    periodic: Vec<[bool; 3]>,
    energies: Vec<f64>,
}

impl Frames {
    fn new(data: &io::Dataset, chosen: &[usize], device: &Device) -> Result<Self> {
        let atoms = |name: &str| {
            let parts = chosen.iter().map(|&frame| data.graphs[frame].nodes("_N")?.get(name));
            Tensor::concat(&parts.collect::<Result<Vec<_>>>()?, 0)
        };
        let label = |name: &str| match data.labels.get(name) {
            Some(label) => label.gather(&Ids::new(chosen)?),
            None => Err(Error::invalid("forces", format!("the frames have no `{name}`"))),
        };
        Ok(Self {
            sizes: chosen.iter().map(|&frame| data.graphs[frame].num_nodes()).collect(),
            species: Ids::from_tensor(&atoms("species")?)?,
            positions: atoms("pos")?.to(device)?,
            forces: atoms("forces")?.to(device)?,
            cells: label("cell")?.to(device)?,
            periodic: label("pbc")?.to_vec()?.as_chunks().0.into(),
            energies: label("energy")?.to_vec()?,
        })
    }

    /// Each frame's energy and each atom's force. The forces stay on the tape, for a loss to use.
    fn predict(&self, model: &SchNet, pass: &Pass) -> Result<(Tensor, Tensor)> {
        let mut search = radius_graph(&self.positions, CUTOFF).batch(&self.sizes);
        if self.periodic.as_flattened().contains(&true) {
            search = search.cells(&self.cells).periodic(&self.periodic);
        }
        let (neighbors, positions) = (search.build()?, pass.watch(&self.positions));
        let atoms = model.forward(pass, &neighbors, &self.species, &positions)?;
        let forces = pass.gradient(&atoms, &positions)?.neg()?;
        Ok((neighbors.graph().readout_nodes("_N", &atoms, Reduce::Sum)?, forces))
    }
}

fn train(model: &SchNet, params: &mut Params, data: &io::Dataset, steps: usize) -> Result<()> {
    let (mut adam, mut rng) = (Optimizer::adam(0.0), Rng::new(0));
    for step in 0..steps {
        let warm = (step as f64 / 50.0).min(1.0);
        adam.set_learning_rate(
            0.005 * warm * (1.0 + (PI * step as f64 / steps as f64).cos()) / 2.0,
        )?;
        let chosen: Vec<usize> = (0..BATCH).map(|_| rng.below(data.graphs.len())).collect();
        let (frames, pass) = (Frames::new(data, &chosen, params.device())?, params.train()?);
        let loss = frames.predict(model, &pass)?.1.mse(&frames.forces)?;
        adam.step(params, pass.backward(&loss)?)?;
        if (step + 1) % 500 == 0 {
            println!("step {}: force error {:.1} meV/Å", step + 1, 1e3 * loss.item()?.sqrt());
        }
    }
    Ok(())
}

/// For each frame, how far its energy is above the model's, per atom; and the mean force error.
fn errors(model: &SchNet, params: &Params, data: &io::Dataset) -> Result<(Vec<f64>, f64)> {
    let (mut gaps, mut sum, mut count) = (Vec::new(), 0.0, 0);
    for chosen in Vec::from_iter(0..data.graphs.len()).chunks(4 * BATCH) {
        let (frames, pass) =
            (Frames::new(data, chosen, params.device())?, params.eval_with_gradients());
        let (energies, forces) = frames.predict(model, &pass)?;
        let pairs = frames.energies.iter().zip(energies.to_vec::<f32>()?).zip(&frames.sizes);
        gaps.extend(pairs.map(|((known, own), &atoms)| (known - f64::from(own)) / atoms as f64));
        (sum, count) =
            (sum + forces.l1(&frames.forces)?.item()? * forces.len() as f64, count + forces.len());
    }
    Ok((gaps, sum / count as f64))
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// Velocity Verlet from rest. Returns the total and the kinetic energy after each step.
fn simulate(
    model: &SchNet,
    params: &Params,
    mut frame: Frames,
    steps: usize,
) -> Result<[Vec<f64>; 2]> {
    // Past the first row of the periodic table, twice the atomic number is near enough.
    let mass = |number: usize| if number == 1 { 1.008 } else { 2.0 * number as f32 };
    let masses: Vec<f32> = frame.species.iter().map(mass).collect();
    let masses = Tensor::from_vec(masses, &[frame.species.len(), 1], params.device())?;
    let evaluate = |frame: &Frames| -> Result<(f64, Tensor)> {
        let (energy, forces) = frame.predict(model, &params.eval_with_gradients())?;
        Ok((energy.item()?, forces.div(&masses)?.mul(TIME_STEP / TIME_UNIT / 2.0)?))
    };
    let (mut kick, mut totals, mut kinetics) = (evaluate(&frame)?.1, Vec::new(), Vec::new());
    let mut velocities = Tensor::zeros(kick.shape(), DType::F32, params.device())?;
    for _ in 0..steps {
        velocities = velocities.add(&kick)?;
        frame.positions = frame.positions.add(&velocities.mul(TIME_STEP / TIME_UNIT)?)?;
        let potential;
        (potential, kick) = evaluate(&frame)?;
        velocities = velocities.add(&kick)?;
        let kinetic = velocities.square()?.mul(&masses)?.sum_all()?.item()? / 2.0;
        totals.push(potential + kinetic);
        kinetics.push(kinetic);
    }
    Ok([totals, kinetics])
}

fn main() -> Result<()> {
    let usage =
        || Error::invalid("forces", "usage: forces TRAIN.xyz TEST.xyz [STEPS, at least 10]");
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [training, test, rest @ ..] = &arguments[..] else { return Err(usage()) };
    let steps = rest
        .first()
        .map_or(Some(3000), |text| text.parse().ok())
        .filter(|&steps| steps >= 10)
        .ok_or_else(usage)?;
    let (training, test, device) = (io::load(training)?, io::load(test)?, Device::auto()?);
    println!(
        "{} frames to train on and {} to test, on {device}",
        training.graphs.len(),
        test.graphs.len()
    );

    let mut params = Params::new(&device, 0)?;
    let model = SchNet::builder(CUTOFF)
        .width(64)
        .basis(32)
        .activation(Activation::Silu)
        .build(params.scope(""))?;
    train(&model, &mut params, &training, steps)?;
    // Forces fix the energy but for a constant, which the training frames give.
    let (offset, (gaps, force_error)) =
        (mean(&errors(&model, &params, &training)?.0), errors(&model, &params, &test)?);
    let energy_error = mean(&Vec::from_iter(gaps.iter().map(|gap| (gap - offset).abs())));
    println!(
        "test: mean force error {:.1} meV/Å, mean energy error {:.2} meV/atom",
        1e3 * force_error,
        1e3 * energy_error
    );

    let [totals, kinetics] = simulate(&model, &params, Frames::new(&test, &[0], &device)?, steps)?;
    let drift = mean(&totals[steps - steps / 10..]) - mean(&totals[..steps / 10]);
    println!(
        "{steps} steps of {TIME_STEP} fs: the total energy drifts by {:.3} meV, beside a kinetic energy of {:.0} meV",
        1e3 * drift,
        1e3 * mean(&kinetics)
    );
    Ok(())
}

//! A second device plays the other framework: it lends its memory and hands out blocks.

use std::sync::Arc;

use cudarc::driver::sys;

use super::{Allocate, Region};
use crate::{DType, Device, Error, Relation, Result, Tape, Tensor, interop, u, v};

struct Blocks(Device);

fn region(tensor: Tensor, skip: usize) -> Region {
    let (address, bytes) = (tensor.view().ptr.0, tensor.len() * tensor.dtype().size());
    // SAFETY: the tensor owns these bytes. Its device has no pool, and freeing waits for the GPU.
    unsafe { Region::new(address + skip, bytes - skip, Arc::new(tensor)) }
}

// SAFETY: each block is a new tensor that only its region holds, on the lender, which is the same
// processor as the borrowing device. The lender has no pool, and freeing waits for the GPU.
unsafe impl Allocate for Blocks {
    fn allocate(&self, bytes: usize) -> Option<Region> {
        Tensor::empty("block", &[bytes], DType::U8, &self.0).ok().map(|block| region(block, 0))
    }
}

/// The output and the gradient of attention with a dense product, on 24 nodes.
fn step(relation: &Relation, x: &Tensor, repeats: usize) -> Result<Vec<Tensor>> {
    let tape = Tape::new();
    let x = tape.watch(x);
    let weight = Tensor::randn(&[16, 16], 1, x.device())?;
    let out = relation.attend(u(&x).dot(v(&x).matmul(&weight)) * 0.1, u(&x))?;
    let mut results = vec![out.detach()];
    for _ in 0..repeats {
        results.extend(interop::gradients(&tape, &[(&out, &out.detach())], &[&x], false)?);
    }
    Ok(results)
}

fn matches_an_ordinary_device(lender: &Device, device: &Device) -> Result<()> {
    lender.set_pooling(false);
    let values = Tensor::randn(&[24 * 16 + 1], 0, lender)?;
    lender.synchronize()?;
    let before = lender.memory_stats().live;
    // A ring is gathered, and all pairs make a tile. Both start 4 bytes off a 16-byte boundary.
    for (edges, strides) in [(24, [1, 24]), (24, [16, 1]), (24 * 24, [16, 1])] {
        let (src, dst): (Vec<u32>, Vec<u32>) =
            (0..edges).map(|i| ((i + i / 24 + 1) % 24, i % 24)).unzip();
        let relation = Relation::new(24, 24, &src, &dst)?;
        let x =
            interop::borrow(device, region(values.clone(), 4), DType::F32, &[24, 16], &strides)?;
        let want = step(&relation, &x.to(&Device::cpu())?, 1)?;
        let got = step(&relation, &x, 2)?;
        assert_eq!(got[1].to_vec::<f32>()?, got[2].to_vec::<f32>()?);
        for (got, want) in got.iter().zip(&want) {
            let pairs = got.to_vec::<f32>()?.into_iter().zip(want.to_vec::<f32>()?);
            assert!(pairs.into_iter().all(|(got, want)| (got - want).abs() < 1e-3));
            let exported = interop::export(got)?;
            let block = exported.owner.downcast_ref::<Tensor>().map(|tensor| tensor.view().ptr);
            assert_eq!(block, Some(got.view().ptr));
        }
    }
    assert_eq!(device.memory_stats().system_allocations, 0);
    assert_eq!(lender.memory_stats().live, before);
    Ok(())
}

#[test]
fn foreign_host_memory_gives_the_same_results_and_is_returned() -> Result<()> {
    let lender = Device::cpu_builder().build()?;
    matches_an_ordinary_device(&lender, &super::cpu(2, Blocks(lender.clone())))
}

#[test]
fn a_view_outside_its_region_and_a_refused_block_are_errors() -> Result<()> {
    let lender = Device::cpu_builder().build()?;
    let (device, values) =
        (super::cpu(1, Blocks(lender.clone())), Tensor::randn(&[8], 0, &lender)?);
    let borrow = |skip, shape: &[usize], strides: &[usize]| {
        interop::borrow(&device, region(values.clone(), skip), DType::F32, shape, strides)
    };
    assert!(borrow(0, &[2, 4], &[4, 1]).is_ok());
    assert!(borrow(0, &[2, 4], &[5, 1]).is_err());
    assert!(borrow(0, &[2, 4], &[usize::MAX, 1]).is_err());
    assert!(borrow(2, &[2], &[1]).is_err());
    lender.set_memory_limit(Some("1MiB".parse()?));
    let refused = Tensor::zeros(&[1 << 20], DType::F32, &device);
    assert!(matches!(refused, Err(Error::OutOfMemory { .. })));
    Ok(())
}

#[test]
#[ignore = "needs a GPU or the simulator"]
fn gpu_foreign_streams_run_the_work_and_outlive_the_device() -> Result<()> {
    let lender = Device::cuda(0)?;
    let open = |stream: sys::CUstream| {
        // SAFETY: the stream is the default one, or is destroyed after the device.
        unsafe { super::cuda(0, stream.expose_provenance(), Blocks(lender.clone())) }
    };
    let (mut stream, mut graph) = (std::ptr::null_mut(), std::ptr::null_mut());
    matches_an_ordinary_device(&lender, &open(stream)?)?;
    // SAFETY: the context is current, and the handles are locals that are used while they live.
    unsafe {
        assert!(sys::cuStreamCreate(&mut stream, 1).result().is_ok());
        let device = open(stream)?;
        matches_an_ordinary_device(&lender, &device)?;

        // Only a device that is on this stream can notice its capture.
        let x = Tensor::randn(&[4], 0, &device)?;
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        assert!(sys::cuStreamBeginCapture_v2(stream, mode).result().is_ok());
        assert!(x.to_vec::<f32>().is_err_and(|error| error.to_string().contains("captured")));
        assert!(sys::cuStreamEndCapture(stream, &mut graph).result().is_ok());
        sys::cuGraphDestroy(graph);
        drop((x, device));
        assert!(sys::cuStreamDestroy_v2(stream).result().is_ok());
    }
    Ok(())
}

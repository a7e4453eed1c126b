//! What only shows below the public interface.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use crate::backend::Sweep;
use crate::ir::{Formula, Mode, Operand, Side, Storage, Target};
use crate::{DType, Device, End, Relation, Replay, Result, Tensor};

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: both calls go straight to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, ptr: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(ptr, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn warm_allocations(mut work: impl FnMut() -> Result<()>) -> Result<usize> {
    (0..2).try_for_each(|_| work())?;
    let before = ALLOCATIONS.get();
    work().map(|()| ALLOCATIONS.get() - before)
}

#[test]
#[ignore = "needs a GPU or the simulator"]
fn gpu_warm_launches_make_no_host_allocation() -> Result<()> {
    let (device, hub) = (Device::cuda(0)?, Relation::new(4, 4, &[1; 100], &[2; 100])?);
    let (x, out) =
        (Tensor::randn(&[4, 8], 0, &device)?, Tensor::zeros(&[4, 8], DType::F32, &device)?);
    let mut formula = Formula::default();
    let value = formula.read(Operand {
        side: Side::Node(End::Src),
        storage: Storage::Real,
        per_head: true,
        width: 8,
    });
    let (program, _) =
        formula.program(End::Dst, Mode::SUM, vec![formula.output(value, Target::Row)]);
    let call = Sweep {
        work: &*hub.topology.work(&device, End::Dst, 1)?,
        edges: None,
        end: End::Dst,
        program: &program,
        dtype: DType::F32,
        heads: 1,
        widths: &formula.widths,
        constants: &[],
        noise: Default::default(),
        inputs: &[x.view()],
        outputs: &[out.view()],
        adding: 0,
        extra: None,
    };
    assert_eq!(warm_allocations(|| device.sweep(&call).and_then(|()| x.advance(1.0)))?, 0);
    let mut replay = Replay::new(&device);
    assert_eq!(
        warm_allocations(|| replay.run(|| hub.attend(crate::u(&x).sum(), crate::u(&x))).map(drop))?,
        0
    );
    Ok(())
}

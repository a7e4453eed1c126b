//! Keeps the plans of recent requests. Requests name no row count, so new graphs find them too.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use super::goal::Request;
use super::plan::Plan;
use super::stages::plan;
use crate::Result;

/// Far more than a model has. A program that changes a number on every step starts afresh here.
const MOST: usize = 512;

pub(crate) fn cached_plan(request: &Request) -> Result<Arc<Plan>> {
    static PLANS: LazyLock<Mutex<HashMap<Request, Arc<Plan>>>> = LazyLock::new(Mutex::default);
    let plans = || PLANS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(known) = plans().get(request) {
        return Ok(known.clone());
    }
    let made = Arc::new(plan(request)?);
    let mut plans = plans();
    if plans.len() == MOST {
        plans.clear();
    }
    Ok(plans.entry(request.clone()).or_insert(made).clone())
}

#[cfg(test)]
mod tests {
    use super::super::goal::{Goal, Style, Task};
    use super::*;
    use crate::ir::{End, Read, Reduce, Side, Terms};
    use crate::{DType, Device};

    #[test]
    fn equal_requests_share_a_plan_and_others_do_not() -> Result<()> {
        let request = |width| {
            let (mut terms, dtype) = (Terms::new("test"), DType::F32);
            let read = Read { side: Side::Node(End::Src), slot: 0, dtype, tracked: false };
            let value = terms.read(read, &[width])?;
            let goals = [Goal::new(&terms, Task::Reduce(Reduce::Sum), value, None)?].into();
            let (complete, style) = (false, Style::Fastest);
            let capabilities = Device::cpu().capabilities();
            cached_plan(&Request { terms, goals, dtype, complete, style, capabilities })
        };
        assert!(Arc::ptr_eq(&request(3)?, &request(3)?));
        assert!(!Arc::ptr_eq(&request(3)?, &request(4)?));
        Ok(())
    }
}

//! Many lists in one allocation, for work whose sizes have bounds that are known beforehand.

use std::sync::Arc;

use super::launch::check_len;
use crate::backend::{Address, Buffer, Device, IdList, Ptr};
use crate::{DType, Result};

/// Hands out the parts of one buffer, and then buffers of their own.
#[derive(Default)]
pub(super) struct Arena {
    rest: Option<Span>,
}

/// Uninitialised words within a buffer.
#[derive(Clone)]
pub(super) struct Span {
    buffer: Arc<Buffer>,
    first: usize,
    pub len: usize,
}

impl Arena {
    /// Every span starts at a multiple of so many words.
    pub const ALIGNMENT: usize = 32;

    pub fn new(device: &Device, len: usize) -> Result<Self> {
        Ok(Self { rest: Some(Span { buffer: device.words(len)?.into(), first: 0, len }) })
    }

    pub fn take(&mut self, device: &Device, len: usize) -> Result<Span> {
        let padded = len.next_multiple_of(Self::ALIGNMENT);
        let Some(rest) = self.rest.as_mut().filter(|rest| rest.len >= padded) else {
            return Ok(Span { buffer: device.words(len)?.into(), first: 0, len });
        };
        let span = Span { len, ..rest.clone() };
        (rest.first, rest.len) = (rest.first + padded, rest.len - padded);
        Ok(span)
    }

    pub fn zeros(&mut self, device: &Device, len: usize) -> Result<Span> {
        let span = self.take(device, len)?;
        device.backend().zero(span.ptr(), 4 * len).map(|()| span)
    }
}

impl Span {
    /// None of the words.
    pub fn empty(&self) -> Self {
        Self { len: 0, ..self.clone() }
    }

    pub fn word(&self, index: usize) -> Ptr {
        self.ptr().offset(4 * index)
    }

    /// The first `len` words, which the work queued so far fills with ids below `bound`.
    pub fn list(&self, len: usize, bound: usize) -> Result<IdList> {
        check_len(len)?;
        self.buffer.device().check_graph().that(len <= self.len, "a list outgrew its room")?;
        Ok(IdList::assume_within(self.buffer.clone(), self.first, len, bound))
    }

    /// Waits for the words, and copies them to the host.
    pub fn download(&self) -> Result<Vec<u32>> {
        let (mut words, device) = (vec![0; self.len], self.buffer.device());
        let view = self.buffer.view(4 * self.first, DType::U32, self.len);
        device.download(view, bytemuck::cast_slice_mut(&mut words)).map(|()| words)
    }
}

impl Address for Span {
    fn ptr(&self) -> Ptr {
        self.buffer.ptr().offset(4 * self.first)
    }
}

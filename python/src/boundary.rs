//! The two places where this module meets C: the GIL, and Arrow's stream interface.
//!
//! Before 3.14, an exiting interpreter ends each daemon thread that asks for the GIL by unwinding it,
//! which aborts the process if Rust is on its stack. So Rust calls no Python code, and takes the GIL
//! back only here.
#![allow(unsafe_code)]

use std::ffi::CStr;

use ferryline::Error;
use ferryline::arrow::array::RecordBatchReader;
use ferryline::arrow::ffi_stream::{ArrowArrayStreamReader, FFI_ArrowArrayStream};
use pyo3::ffi::{PyEval_SaveThread, PyThreadState};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

const STREAM: &CStr = c"arrow_array_stream";

unsafe extern "C-unwind" {
    fn PyEval_RestoreThread(state: *mut PyThreadState);
}

/// `work` must not touch, or drop, anything of Python's.
pub fn without_gil<T>(_: Python<'_>, work: impl FnOnce() -> T + Send) -> T {
    // SAFETY: this thread holds the GIL.
    let _released = Released(unsafe { PyEval_SaveThread() });
    work()
}

struct Released(*mut PyThreadState);

impl Drop for Released {
    fn drop(&mut self) {
        let if_unwound = AwaitExit;
        // SAFETY: the state is this thread's, and is restored once.
        unsafe { PyEval_RestoreThread(self.0) };
        std::mem::forget(if_unwound);
    }
}

struct AwaitExit;

impl Drop for AwaitExit {
    fn drop(&mut self) {
        loop {
            std::thread::park();
        }
    }
}

/// Takes the stream out of what `__arrow_c_stream__` has returned.
pub fn stream_of(capsule: &Bound<'_, PyCapsule>) -> ferryline::Result<ArrowArrayStreamReader> {
    let stream = capsule
        .pointer_checked(Some(STREAM))
        .map_err(|_| unread("it is no Arrow stream"))?;
    // SAFETY: a capsule of that name holds a stream, which is moved out and marked as released.
    unsafe { ArrowArrayStreamReader::from_raw(stream.as_ptr().cast()) }.map_err(unread)
}

pub fn capsule_of(
    py: Python<'_>,
    rows: impl RecordBatchReader + Send + 'static,
) -> PyResult<Bound<'_, PyCapsule>> {
    PyCapsule::new(
        py,
        FFI_ArrowArrayStream::new(Box::new(rows)),
        Some(STREAM.into()),
    )
}

pub fn unread(fault: impl std::fmt::Display) -> Error {
    Error::invalid(format!("the rows could not be read: {fault}"))
}

//! Safe handles for the parts of librdkafka that the `rdkafka` crate does not reach: topic ids,
//! reading without a group, the offset at which a partition ends, other groups' offsets and members,
//! and headers whose names are not UTF-8, on which it panics. All of this crate's `unsafe` is here.

mod call;
mod consumer;
mod members;
mod offsets;
mod queue;
mod requests;

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_char};
use std::ops::Deref;
use std::ptr::NonNull;

use fanwire_model::Epoch;

pub use self::consumer::{Consumer, Fetching, Topic};
pub use self::members::{member_id, members};
pub use self::offsets::{Committed, OffsetError};
pub use self::queue::{EventKind, Message, Queue};
pub use self::requests::{Description, Requests, Rights};
use crate::{LogError, Result};

/// The epoch of a topic id as librdkafka prints it, in the URL-safe alphabet of Kafka's own tools.
pub fn epoch_of(topic_id: &str) -> Epoch {
    Epoch::of_topic(&topic_id.replace('+', "-").replace('/', "_"))
}

/// Drops its content on a thread of its own. Closing a client waits for its brokers, and must hold
/// up neither a runtime nor the process's exit.
pub struct Detached<T: Send + 'static>(Option<T>);

impl<T: Send + 'static> Detached<T> {
    pub fn new(content: T) -> Self {
        Self(Some(content))
    }
}

impl<T: Send + 'static> Deref for Detached<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().unwrap_or_else(|| unreachable!("it is emptied only as it is dropped"))
    }
}

impl<T: Send + 'static> Drop for Detached<T> {
    fn drop(&mut self) {
        if let Some(content) = self.0.take() {
            let closer = std::thread::Builder::new().name("log-close".into());
            let _or_else_dropped_here = closer.spawn(move || drop(content));
        }
    }
}

/// An object that librdkafka allocated, and the function that frees it.
struct Owned<T> {
    pointer: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T),
}

// SAFETY: librdkafka's objects are tied to no thread.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: those that are shared here, queues and topics, lock internally.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// # Safety
    /// `pointer` is null, or is the caller's to free, once, with `destroy`.
    unsafe fn new(pointer: *mut T, destroy: unsafe extern "C" fn(*mut T)) -> Option<Self> {
        NonNull::new(pointer).map(|pointer| Self { pointer, destroy })
    }

    fn raw(&self) -> *mut T {
        self.pointer.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: by the contract of `new`.
        unsafe { (self.destroy)(self.raw()) }
    }
}

fn refused() -> LogError {
    LogError::unavailable("librdkafka refused a request")
}

fn c_string(name: &str) -> Result<CString> {
    CString::new(name).map_err(|_| LogError::Invalid(format!("{name:?} holds a NUL")))
}

/// # Safety
/// `pointer` is null or a C string that lasts for `'a`.
unsafe fn text<'a>(pointer: *const c_char) -> Cow<'a, str> {
    if pointer.is_null() {
        return Cow::Borrowed("");
    }
    // SAFETY: by this function's contract.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy()
}

/// # Safety
/// `pointer` is null or points at `len` elements that last for `'a`.
unsafe fn slice<'a, T>(pointer: *const T, len: usize) -> Option<&'a [T]> {
    // SAFETY: by this function's contract.
    (!pointer.is_null()).then(|| unsafe { std::slice::from_raw_parts(pointer, len) })
}

/// # Safety
/// `get` returns an array that lasts for `'a`, and stores its length.
unsafe fn array<'a, T>(get: impl FnOnce(&mut usize) -> *mut T) -> &'a [T] {
    let mut len = 0;
    let elements = get(&mut len);
    // SAFETY: by this function's contract.
    unsafe { slice(elements, len) }.unwrap_or_default()
}

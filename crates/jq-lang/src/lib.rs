//! The jq 1.8 language, with no I/O.
//!
//! [`Program::compile`] parses an expression and resolves it to a [`tree`]. [`json::read`] decodes
//! a message into a [`Value`] that borrows from it, and any number of programs can
//! [`run`](Program::run) on that one value.
//!
//! The `jq` command is the specification, down to its error messages and the order of its outputs.
//! There are two deliberate differences: integers are exact at any size, and a number read from
//! JSON keeps its spelling.
//!
//! Nothing here limits time, memory or stack. That is the caller's job.

mod builtins;
mod compile;
mod demand;
mod eval;
mod guard;
pub mod json;
mod program;
mod regex;
mod syntax;
pub mod tree;
mod value;

pub use eval::Context;
pub use guard::{Field, Guard, Scalar};
pub use program::{Program, RunError};
pub use syntax::CompileError;
pub use value::{Number, Object, Operator, Str, TooLong, Value};

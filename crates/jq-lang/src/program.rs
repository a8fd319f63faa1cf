//! A compiled expression, and how to run it.

use std::ops::ControlFlow;

use crate::compile::{Compiled, compile};
use crate::demand::demand;
use crate::eval::{Context, Machine, Stop};
use crate::guard::{Guard, guard};
use crate::json::Projection;
use crate::syntax::{CompileError, parse};
use crate::tree::Node;
use crate::value::Value;

#[derive(Debug)]
pub struct Program(Compiled);

#[derive(Debug)]
pub enum RunError<'a> {
    /// An error that nothing caught. It is any value, and most often a message.
    Raised(Value<'a>),
    /// `halt` or `halt_error`.
    Halted,
}

impl Program {
    /// `variables` names those of the [`Context`], without their `$`.
    pub fn compile(code: &str, variables: &[&str]) -> Result<Self, CompileError> {
        compile(&parse(code)?, variables, code.contains("?//")).map(Self)
    }

    pub fn root(&self) -> &Node {
        &self.0.root
    }

    pub fn reads_variable(&self, position: usize) -> bool {
        self.0.read_globals.contains(&position)
    }

    pub fn reads_now(&self) -> bool {
        self.0.reads_now
    }

    /// The parts of its input that can affect what the program gives.
    pub fn projection(&self) -> Projection {
        demand(self.root(), Projection::Whole)
    }

    pub fn guard(&self) -> Option<Guard> {
        guard(self.root())
    }

    /// Hands each output to `emit`, until that has had enough.
    pub fn run<'a>(
        &'a self,
        input: Value<'a>,
        context: Context<'a>,
        mut emit: impl FnMut(Value<'a>) -> ControlFlow<()>,
    ) -> Result<(), RunError<'a>> {
        let machine = Machine::new(&self.0.definitions, context);
        let flow = machine.start(self.root(), input, |output| match emit(output) {
            ControlFlow::Continue(()) => Ok(()),
            ControlFlow::Break(()) => Err(Stop::Enough),
        });
        match flow {
            Ok(()) | Err(Stop::Enough) => Ok(()),
            Err(Stop::Halt) => Err(RunError::Halted),
            Err(stop) => Err(RunError::Raised(stop.into_value())),
        }
    }
}

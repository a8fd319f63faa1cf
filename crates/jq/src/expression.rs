//! One compiled jq expression.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::rc::Rc;
use std::thread;

use bytes::Bytes;
use fanwire_jq_lang::json::Projection;
use fanwire_jq_lang::{Context, Guard, Program, RunError, Value};

use crate::Failure;

/// The stack that compiles and runs expressions. Both recurse.
pub(crate) const STACK_BYTES: usize = 64 << 20;

/// Too short to nest deeply enough to overflow that stack while compiling.
const MAX_EXPRESSION_BYTES: usize = 10_000;

/// The variables of a [`Scope`]'s context.
const VARIABLES: &[&str] = &["meta", "message"];
const META: usize = 0;
const MESSAGE: usize = 1;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct CompileError(String);

/// Compiles an expression without running it.
pub fn check(expression: &str) -> Result<(), CompileError> {
    on_large_stack(|| compile(expression).map(drop))
}

/// The same for a source's `id` or `partition_by`. Those run before the journal has the message, so
/// `now` would differ each time that the message came.
pub fn check_for_source(expression: &str) -> Result<(), CompileError> {
    if on_large_stack(|| compile(expression).map(|program| program.reads_now()))? {
        let why = "`now` is not available here: the journal has not yet taken the message";
        return Err(CompileError(why.into()));
    }
    Ok(())
}

fn on_large_stack<T: Send>(
    work: impl FnOnce() -> Result<T, CompileError> + Send,
) -> Result<T, CompileError> {
    thread::scope(|scope| {
        thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn_scoped(scope, work)
            .map_err(|error| CompileError(format!("cannot start the compiler: {error}")))?
            .join()
            .map_err(|_panic| CompileError("the compiler failed on it".into()))?
    })
}

fn compile(code: &str) -> Result<Program, CompileError> {
    if code.len() > MAX_EXPRESSION_BYTES {
        return Err(CompileError(format!("it is longer than {MAX_EXPRESSION_BYTES} bytes")));
    }
    Program::compile(code, VARIABLES).map_err(|error| CompileError(error.to_string()))
}

/// The values that an expression sees.
pub(crate) struct Scope<'a> {
    pub dot: Value<'a>,
    pub context: Context<'a>,
}

pub(crate) struct Expression {
    /// The config key that holds it.
    key: &'static str,
    program: Program,
}

/// Compiles each expression once, however many apps and programs have it.
#[derive(Default)]
pub(crate) struct Compiler(HashMap<(&'static str, String), Rc<Expression>>);

impl Compiler {
    pub fn compile(&mut self, key: &'static str, code: &str) -> Result<Rc<Expression>, Failure> {
        let name = (key, code.to_owned());
        if let Some(known) = self.0.get(&name) {
            return Ok(known.clone());
        }
        let program = compile(code).map_err(|error| Failure::of(key, error))?;
        Ok(self.0.entry(name).or_insert(Rc::new(Expression { key, program })).clone())
    }

    pub fn optional(
        &mut self,
        key: &'static str,
        code: &Option<String>,
    ) -> Result<Option<Rc<Expression>>, Failure> {
        code.as_ref().map(|code| self.compile(key, code)).transpose()
    }

    pub fn forget_unused(&mut self) {
        self.0.retain(|_, expression| Rc::strong_count(expression) > 1);
    }
}

impl Expression {
    pub fn guard(&self) -> Option<Guard> {
        self.program.guard()
    }

    pub fn reads_message(&self) -> bool {
        self.program.reads_variable(MESSAGE)
    }

    pub fn reads_meta(&self) -> bool {
        self.program.reads_variable(META)
    }

    pub fn projection(&self) -> Projection {
        self.program.projection()
    }

    pub fn failure(&self, reason: impl std::fmt::Display) -> Failure {
        Failure::of(self.key, reason)
    }

    pub fn too_long(&self, max_bytes: usize) -> Failure {
        self.failure(format_args!("gave more than {max_bytes} bytes"))
    }

    /// Whether its first value is neither `false` nor `null`.
    pub fn holds<'a>(&'a self, scope: &Scope<'a>) -> Result<bool, Failure> {
        let mut holds = false;
        self.run(scope, |output| {
            holds = output.is_truthy();
            ControlFlow::Break(())
        })?;
        Ok(holds)
    }

    /// Its values, stopping at the first past `limit`.
    pub fn values<'a>(
        &'a self,
        scope: &Scope<'a>,
        limit: usize,
    ) -> Result<Vec<Value<'a>>, Failure> {
        let mut values = Vec::new();
        self.run(scope, |output| {
            values.push(output);
            if values.len() > limit { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        Ok(values)
    }

    pub fn at_most_one<'a>(&'a self, scope: &Scope<'a>) -> Result<Option<Value<'a>>, Failure> {
        let (mut only, mut has_more) = (None, false);
        self.run(scope, |output| {
            has_more = only.replace(output).is_some();
            if has_more { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        if has_more { Err(self.failure("gave more than one value")) } else { Ok(only) }
    }

    pub fn exactly_one<'a>(&'a self, scope: &Scope<'a>) -> Result<Value<'a>, Failure> {
        self.at_most_one(scope)?.ok_or_else(|| self.failure("gave no value"))
    }

    fn run<'a>(
        &'a self,
        scope: &Scope<'a>,
        emit: impl FnMut(Value<'a>) -> ControlFlow<()>,
    ) -> Result<(), Failure> {
        self.program.run(scope.dot.clone(), scope.context, emit).map_err(|error| match error {
            RunError::Halted => self.failure("called `halt`"),
            RunError::Raised(Value::String(message)) => self.failure(&*message),
            RunError::Raised(value) => {
                let mut json = String::new();
                let _cut_short = value.write_json(&mut json, Failure::MAX_REASON_BYTES);
                self.failure(json)
            }
        })
    }
}

pub(crate) fn to_json(value: &Value, max_bytes: usize) -> Option<Bytes> {
    let mut json = String::with_capacity(256);
    value.write_json(&mut json, max_bytes).ok().map(|()| json.into())
}

/// jq shows NaN as `null`, so it counts as that.
pub(crate) fn is_written_null(value: &Value) -> bool {
    value.is_null() || matches!(value, Value::Number(number) if number.is_nan())
}

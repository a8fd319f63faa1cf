//! One compiled jq expression.

use std::thread;

use jaq_core::compile::Undefined;
use jaq_core::data::JustLut;
use jaq_core::load::{self, Arena, File, Loader};
use jaq_core::{Compiler, Ctx, Filter, Vars};
use jaq_json::Val;

use crate::Failure;

/// The stack that compiles and runs expressions. Both recurse.
pub(crate) const STACK_BYTES: usize = 64 << 20;

/// Too short to nest deeply enough to overflow that stack while compiling.
const MAX_EXPRESSION_BYTES: usize = 10_000;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct CompileError(String);

/// Compiles an expression without running it.
pub fn check(expression: &str) -> Result<(), CompileError> {
    thread::scope(|scope| {
        thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn_scoped(scope, || compile(expression).map(drop))
            .map_err(|error| CompileError(format!("cannot start the compiler: {error}")))?
            .join()
            .map_err(|_panic| CompileError("the compiler failed on it".into()))?
    })
}

/// The values that an expression sees.
pub(crate) struct Scope {
    pub dot: Val,
    pub meta: Val,
}

pub(crate) struct Expression {
    /// The config key that holds it.
    key: &'static str,
    filter: Filter<JustLut<Val>>,
}

impl Expression {
    pub fn new(key: &'static str, code: &str) -> Result<Self, Failure> {
        let filter = compile(code).map_err(|error| Failure::of(key, error))?;
        Ok(Self { key, filter })
    }

    pub fn failure(&self, reason: impl std::fmt::Display) -> Failure {
        Failure::of(self.key, reason)
    }

    pub fn first(&self, scope: &Scope) -> Result<Option<Val>, Failure> {
        self.outputs(scope).next().transpose()
    }

    pub fn at_most_one(&self, scope: &Scope) -> Result<Option<Val>, Failure> {
        let mut outputs = self.outputs(scope);
        let first = outputs.next().transpose()?;
        if first.is_some() && outputs.next().transpose()?.is_some() {
            return Err(self.failure("gave more than one value"));
        }
        Ok(first)
    }

    pub fn exactly_one(&self, scope: &Scope) -> Result<Val, Failure> {
        self.at_most_one(scope)?.ok_or_else(|| self.failure("gave no value"))
    }

    fn outputs(&self, scope: &Scope) -> impl Iterator<Item = Result<Val, Failure>> {
        let context = Ctx::<JustLut<Val>>::new(&self.filter.lut, Vars::new([scope.meta.clone()]));
        // Not jaq's `unwrap_valr`, which exits the process on `halt`.
        self.filter.id.run((context, scope.dot.clone())).map(|output| {
            output.map_err(|exception| match exception.get_err() {
                Ok(error) => self.failure(error),
                Err(_halt) => self.failure("called `halt`"),
            })
        })
    }
}

fn compile(code: &str) -> Result<Filter<JustLut<Val>>, CompileError> {
    if code.len() > MAX_EXPRESSION_BYTES {
        return Err(CompileError(format!("it is longer than {MAX_EXPRESSION_BYTES} bytes")));
    }
    let definitions = jaq_core::defs().chain(jaq_std::defs()).chain(jaq_json::defs());
    // `input` is opt-in, and `debug` and `stderr` write to a logger that a child never installs.
    let functions = jaq_core::funs()
        .chain(jaq_std::funs())
        .chain(jaq_json::funs())
        .filter(|(name, ..)| *name != "env");

    let arena = Arena::default();
    let modules = Loader::new(definitions)
        .load(&arena, File { code, path: () })
        .map_err(|errors| first_of(errors.iter().filter_map(|(_, error)| syntax_error(error))))?;
    Compiler::default().with_funs(functions).with_global_vars(["$meta"]).compile(modules).map_err(
        |errors| first_of(errors.iter().flat_map(|(_, errors)| errors).map(undefined_error)),
    )
}

fn first_of(mut descriptions: impl Iterator<Item = String>) -> CompileError {
    CompileError(descriptions.next().unwrap_or_else(|| "it does not compile".into()))
}

fn syntax_error(error: &load::Error<&str>) -> Option<String> {
    let (expected, found) = match error {
        load::Error::Io(_) => return Some("modules cannot be imported".into()),
        load::Error::Lex(errors) => errors.first().map(|(what, found)| (what.as_str(), *found))?,
        load::Error::Parse(errors) => {
            errors.first().map(|(what, found)| (what.as_str(), *found))?
        }
    };
    Some(match found.lines().next() {
        Some(line) => format!("expected {expected} at `{line:.30}`"),
        None => format!("expected {expected} at the end"),
    })
}

fn undefined_error((name, kind): &(&str, Undefined)) -> String {
    match kind {
        Undefined::Filter(arity) => format!("unknown function `{name}/{arity}`"),
        other => format!("unknown {} `{name}`", other.as_str()),
    }
}

//! What a program does with one message. Only a child runs this.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use fanwire_model::channel;
use fanwire_model::limits::MAX_ID_BYTES;
use jaq_core::ValT;
use jaq_json::Val;

use crate::expression::{Expression, Scope};
use crate::frame::Fields;
use crate::program::Program;
use crate::{Failure, PayloadFormat, json};

/// Stands in where the source has no metadata, so that `$meta.headers | keys` works everywhere.
const NO_META: &[u8] = br#"{"routing_key":null,"headers":{}}"#;

pub(crate) struct Evaluator {
    payload: PayloadFormat,
    /// Parsing `$meta` can cost as much as the payload, and few programs look at it.
    reads_meta: bool,
    expressions: Expressions,
    writer: json::Writer,
}

enum Expressions {
    Source { id: Option<Expression>, partition_by: Option<Expression> },
    App { when: Option<Expression>, channel: Expression, format: Option<Expression> },
}

impl Evaluator {
    pub fn new(program: &Program) -> Result<Self, Failure> {
        let mut reads_meta = false;
        let mut compile = |key, code: &String| {
            reads_meta |= code.contains("$meta");
            Expression::new(key, code)
        };
        let (payload, expressions) = match program {
            Program::Source(source) => {
                let id = source.id.as_ref().map(|code| compile("id", code)).transpose()?;
                let partition_by =
                    source.partition_by.as_ref().map(|code| compile("partition_by", code));
                (
                    source.payload,
                    Expressions::Source { id, partition_by: partition_by.transpose()? },
                )
            }
            Program::App(app) => {
                let when = app.when.as_ref().map(|code| compile("when", code)).transpose()?;
                let channel = compile("channel", &app.channel)?;
                let format = app.format.as_ref().map(|code| compile("format", code)).transpose()?;
                (app.payload, Expressions::App { when, channel, format })
            }
        };
        Ok(Self { payload, reads_meta, expressions, writer: json::Writer::new() })
    }

    /// Gives a source's id and partition key, or an app's channel and formatted payload.
    pub fn evaluate(
        &mut self,
        payload: Option<&[u8]>,
        meta: Option<&[u8]>,
    ) -> Result<Fields, Failure> {
        let dot = payload.map_or(Ok(Val::Null), |payload| self.dot(payload))?;
        let scope = Scope { dot, meta: self.meta(meta)? };
        let writer = &mut self.writer;
        match &self.expressions {
            Expressions::Source { id, partition_by } => {
                Ok([key(id.as_ref(), &scope, writer)?, key(partition_by.as_ref(), &scope, writer)?])
            }
            Expressions::App { when, channel, format } => {
                if let Some(when) = when
                    && !when.first(&scope)?.is_some_and(|verdict| verdict.as_bool())
                {
                    return Ok([None, None]);
                }
                let name = channel_name(&channel.exactly_one(&scope)?)
                    .map_err(|reason| channel.failure(reason))?;
                let formatted = format.as_ref().filter(|_| payload.is_some()).map(|format| {
                    writer.write(&format.exactly_one(&scope)?).map_err(|why| format.failure(why))
                });
                Ok([Some(name.into()), formatted.transpose()?])
            }
        }
    }

    fn dot(&self, payload: &[u8]) -> Result<Val, Failure> {
        match self.payload {
            PayloadFormat::Json => {
                json::read(payload).map_err(|why| Failure::new(format_args!("the payload {why}")))
            }
            PayloadFormat::Text => str::from_utf8(payload)
                .map(|text| text.to_owned().into())
                .map_err(|why| Failure::new(format_args!("the payload is not text: {why}"))),
            PayloadFormat::Binary => Ok(STANDARD.encode(payload).into()),
        }
    }

    fn meta(&self, meta: Option<&[u8]>) -> Result<Val, Failure> {
        if !self.reads_meta {
            return Ok(Val::Null);
        }
        json::read(meta.unwrap_or(NO_META))
            .map_err(|why| Failure::new(format_args!("`$meta` {why}")))
    }
}

/// An id or a partition key: a string's bytes, or any other value's JSON.
fn key(
    expression: Option<&Expression>,
    scope: &Scope,
    writer: &mut json::Writer,
) -> Result<Option<Bytes>, Failure> {
    let Some(expression) = expression else { return Ok(None) };
    let key = match expression.at_most_one(scope)? {
        None | Some(Val::Null) => return Ok(None),
        Some(Val::TStr(text) | Val::BStr(text)) => *text,
        Some(other) => writer.write(&other).map_err(|why| expression.failure(why))?,
    };
    if key.len() > MAX_ID_BYTES {
        return Err(expression.failure(format_args!("gave more than {MAX_ID_BYTES} bytes")));
    }
    // Feeds write "" for "no id", and taking it for one would drop honest repeats.
    Ok(Some(key).filter(|key| !key.is_empty()))
}

fn channel_name(value: &Val) -> Result<String, String> {
    let name = match value {
        Val::Arr(values) => {
            let segments = values.iter().zip(1..).map(|(value, position)| {
                scalar_text(value).map_err(|kind| format!("segment {position} is {kind}"))
            });
            channel::from_segments(&segments.collect::<Result<Vec<_>, _>>()?)
        }
        single => {
            let name = scalar_text(single)
                .map_err(|kind| format!("gave {kind}, not a name or an array of segments"))?;
            channel::validate(&name).map(|()| name.into_owned())
        }
    };
    name.map_err(|why| format!("gave a bad name: {why}"))
}

/// The text of a string, number or boolean, or else what kind of value it is.
fn scalar_text(value: &Val) -> Result<Cow<'_, str>, &'static str> {
    match value {
        Val::TStr(text) => str::from_utf8(text).map(Cow::Borrowed).map_err(|_| "invalid UTF-8"),
        Val::Num(number) => Ok(number.to_string().into()),
        Val::Bool(flag) => Ok(flag.to_string().into()),
        Val::Null => Err("null"),
        Val::BStr(_) => Err("a byte string"),
        Val::Arr(_) => Err("an array"),
        Val::Obj(_) => Err("an object"),
    }
}

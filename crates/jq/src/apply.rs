//! Applies an app's expressions to one message: `each`, and then the others to each item.

use std::collections::HashSet;
use std::rc::Rc;

use bytes::Bytes;
use fanwire_jq_lang::json::{self, Projection};
use fanwire_jq_lang::{Guard, Str, Value};
use fanwire_model::channel;
use fanwire_model::limits::{MAX_JSON_DEPTH, MAX_OUTPUTS, MAX_PAYLOAD_BYTES};

use crate::expression::{Compiler, Expression, Scope, is_written_null, to_json};
use crate::formatted::Encoder;
use crate::{App, Failure, Input, Payload, StoredItem};

/// More than a payload can hold.
const MAX_ITEMS: usize = 1_000_000;
/// Of one message's payloads and failed items together. Several channels share one payload.
pub(crate) const MAX_TOTAL_MIB: usize = 32;

pub(crate) struct AppExpressions {
    each: Option<Rc<Expression>>,
    when: Option<Rc<Expression>>,
    channel: Rc<Expression>,
    delete: Option<Rc<Expression>>,
    format: Option<Rc<Expression>>,
    max_item_bytes: Option<u32>,
}

/// Why an item gave no outputs.
enum ItemError {
    Failed(Failure),
    TooManyOutputs,
}

impl From<Failure> for ItemError {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl AppExpressions {
    pub fn new(
        App { program, max_item_bytes }: &App,
        compiler: &mut Compiler,
    ) -> Result<Self, Failure> {
        Ok(Self {
            each: compiler.optional("each", &program.each)?,
            when: compiler.optional("when", &program.when)?,
            channel: compiler.compile("channel", &program.channel)?,
            delete: compiler.optional("delete", &program.delete)?,
            format: compiler.optional("format", &program.format)?,
            max_item_bytes: *max_item_bytes,
        })
    }

    fn all(&self) -> impl Iterator<Item = &Rc<Expression>> {
        let optional = [&self.each, &self.when, &self.delete, &self.format].into_iter().flatten();
        optional.chain([&self.channel])
    }

    pub fn reads_meta(&self) -> bool {
        self.all().any(|it| it.reads_meta())
    }

    /// The parts of a JSON payload that any of the expressions reads.
    pub fn projection(&self) -> Projection {
        match &self.each {
            _ if self.all().any(|it| it.reads_message()) => Projection::Whole,
            Some(each) => each.projection(),
            None => self.all().fold(Projection::NOTHING, |sum, it| it.projection().union(sum)),
        }
    }

    /// What a message must have for the app to make anything of it.
    pub fn guard(&self) -> Option<Guard> {
        self.when.as_ref().filter(|_| self.each.is_none())?.guard()
    }

    /// An error is the whole message's, which then has no outputs at all.
    pub fn apply<'a>(
        &'a self,
        input: &'a Input,
        message: &Scope<'a>,
        encoder: &mut Encoder,
    ) -> Result<(), Failure> {
        let (first, items) = match (&input.item, &self.each) {
            (Some(StoredItem { number, json }), _) => {
                // `each` may have wrapped a part of the message.
                let item = json::read(json, &Projection::Whole, 2 * MAX_JSON_DEPTH);
                (*number, vec![item.map_err(|why| Failure::new(format_args!("the item {why}")))?])
            }
            (None, Some(each)) => match each.values(message, MAX_ITEMS)? {
                items if items.len() <= MAX_ITEMS => (0, items),
                _ => return Err(each.failure(format_args!("gave more than {MAX_ITEMS} items"))),
            },
            (None, None) => return self.apply_to(input, (0, message), false, encoder),
        };
        (first..).zip(items).try_for_each(|(number, dot)| {
            let item = Scope { dot, context: message.context };
            self.apply_to(input, (number, &item), true, encoder)
        })
    }

    fn apply_to<'a>(
        &'a self,
        input: &Input,
        (number, item): (u32, &Scope<'a>),
        is_split: bool,
        encoder: &mut Encoder,
    ) -> Result<(), Failure> {
        match self.outputs(input, item, is_split) {
            Ok(Some((payload, channels))) => encoder.outputs(number, &payload, &channels),
            Ok(None) => encoder.filtered += 1,
            Err(ItemError::Failed(failure)) if is_split => {
                encoder.failed(number, &item_json(&item.dot)?, failure);
            }
            Err(ItemError::Failed(failure)) => return Err(failure),
            Err(ItemError::TooManyOutputs) => encoder.steps = usize::MAX,
        }
        if encoder.steps > MAX_OUTPUTS {
            return Err(Failure::new(format_args!("it gives more than {MAX_OUTPUTS} outputs")));
        }
        if encoder.size_bytes() > MAX_TOTAL_MIB << 20 {
            return Err(Failure::new(format_args!("it gives more than {MAX_TOTAL_MIB} MiB")));
        }
        Ok(())
    }

    /// One item's payload and channels, unless it is filtered out.
    fn outputs<'a>(
        &'a self,
        input: &Input,
        item: &Scope<'a>,
        is_split: bool,
    ) -> Result<Option<(Payload, Vec<String>)>, ItemError> {
        if !self.when.as_ref().map_or(Ok(true), |when| when.holds(item))? {
            return Ok(None);
        }
        let channels = self.channels(item)?;
        let Some(longest) = channels.iter().map(String::len).max() else { return Ok(None) };
        // A tombstone is never formatted.
        let is_delete = input.payload.is_none()
            || self.delete.as_ref().map_or(Ok(false), |delete| delete.holds(item))?;
        let json = match &self.format {
            _ if is_delete => return Ok(Some((Payload::Delete, channels))),
            Some(format) => to_json(&format.exactly_one(item)?, MAX_PAYLOAD_BYTES)
                .ok_or_else(|| format.too_long(MAX_PAYLOAD_BYTES))?,
            None if is_split => item_json(&item.dot)?,
            None => return Ok(Some((Payload::Input, channels))),
        };
        let size = longest + json.len();
        if let Some(limit) = self.max_item_bytes.filter(|&it| is_split && size > it as usize) {
            let why = format!("the output has {size} bytes, and the app's topic takes {limit}");
            return Err(Failure::new(why).into());
        }
        Ok(Some((Payload::Json(json), channels)))
    }

    /// A channel that is named twice, as when the buyer is the seller, gets the item once.
    fn channels<'a>(&'a self, item: &Scope<'a>) -> Result<Vec<String>, ItemError> {
        let values = self.channel.values(item, MAX_OUTPUTS)?;
        if values.len() > MAX_OUTPUTS {
            return Err(ItemError::TooManyOutputs);
        }
        let name = |(value, nth)| match channel_name(value) {
            Err(why) if values.len() > 1 => Err(format!("value {nth}: {why}")),
            name => name,
        };
        let names = values.iter().zip(1..).map(name).collect::<Result<Vec<_>, _>>();
        let mut names = names.map_err(|reason| self.channel.failure(reason))?;
        if names.len() > 1 {
            let mut seen = HashSet::new();
            names.retain(|name| seen.insert(name.clone()));
        }
        Ok(names)
    }
}

fn item_json(item: &Value) -> Result<Bytes, Failure> {
    let why = || format!("gave an item of more than {MAX_PAYLOAD_BYTES} bytes");
    to_json(item, MAX_PAYLOAD_BYTES).ok_or_else(|| Failure::of("each", why()))
}

fn channel_name(value: &Value) -> Result<String, String> {
    let name = match value {
        Value::Array(values) => {
            let segments = values.iter().zip(1..).map(|(value, position)| {
                let hint = match value {
                    Value::Array(_) => "; write several channels with no brackets around them",
                    _ => "",
                };
                scalar_text(value).map_err(|kind| format!("segment {position} is {kind}{hint}"))
            });
            channel::from_segments(&segments.collect::<Result<Vec<_>, _>>()?)
        }
        single => {
            let name = scalar_text(single)
                .map_err(|kind| format!("gave {kind}, not a name or an array of segments"))?;
            channel::validate(&name).map(|()| name.to_string())
        }
    };
    name.map_err(|why| format!("gave a bad name: {why}"))
}

/// The text of a string, number or boolean, or else what kind of value it is.
fn scalar_text<'a>(value: &Value<'a>) -> Result<Str<'a>, &'static str> {
    match value {
        _ if is_written_null(value) => Err("null"),
        Value::Array(_) => Err("an array"),
        Value::Object(_) => Err("an object"),
        _ => Ok(value.to_text()),
    }
}

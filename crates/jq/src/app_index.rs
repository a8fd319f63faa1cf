//! Finds the apps that may want a message, without running the `when` of the rest.

use std::collections::HashMap;

use fanwire_jq_lang::{Field, Guard, Scalar};

use crate::expression::Scope;

/// Apps are named by their numbers.
#[derive(Default)]
pub(crate) struct AppIndex {
    /// Those that have to be run on every message.
    unguarded: Vec<u32>,
    by_field: Vec<(Field, Guarded)>,
}

/// The apps that compare one field with constants.
#[derive(Default)]
struct Guarded {
    all: Vec<u32>,
    by_value: HashMap<Scalar<'static>, Vec<u32>>,
}

impl AppIndex {
    pub fn new(guards: impl Iterator<Item = Option<Guard>>) -> Self {
        let (mut unguarded, mut by_field) = (Vec::new(), HashMap::<Field, Guarded>::new());
        for (app, guard) in (0..).zip(guards) {
            let Some(Guard { field, values }) = guard else {
                unguarded.push(app);
                continue;
            };
            let guarded = by_field.entry(field).or_default();
            guarded.all.push(app);
            for value in values {
                let apps = guarded.by_value.entry(value).or_default();
                if apps.last() != Some(&app) {
                    apps.push(app);
                }
            }
        }
        Self { unguarded, by_field: by_field.into_iter().collect() }
    }

    /// Each once, in no order.
    pub fn candidates<'s>(&'s self, message: &'s Scope) -> impl Iterator<Item = u32> + 's {
        let guarded = self.by_field.iter().flat_map(|(field, Guarded { all, by_value })| {
            let by_value: &HashMap<Scalar<'s>, Vec<u32>> = by_value;
            match field.read(&message.dot, message.context) {
                Some(value) => Scalar::of(value).and_then(|it| by_value.get(&it)),
                // Each has an error to report.
                None => Some(all),
            }
        });
        self.unguarded.iter().chain(guarded.flatten()).copied()
    }
}

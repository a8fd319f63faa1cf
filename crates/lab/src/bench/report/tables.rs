//! The report, in Markdown.

use clap::ValueEnum;

use super::metric::COMPARISONS;
use super::targets::verdicts;
use super::{Results, chart};
use crate::bench::servers::Contender;

pub fn markdown(results: &Results) -> String {
    let sections = [
        ("Setup", list(&results.setup)),
        ("Fan-out", comparison(results)),
        ("Chart", chart::text(results)),
        ("Targets", targets(results)),
        ("Runs", runs(results)),
        ("Faults", list(&results.remarks)),
    ];
    let sections = sections.iter().filter(|(_, body)| !body.is_empty());
    sections.map(|(title, body)| format!("## {title}\n\n{body}")).collect::<Vec<_>>().join("\n")
}

fn comparison(results: &Results) -> String {
    let rows = Contender::value_variants().iter().filter_map(|&server| {
        let figures = COMPARISONS.map(|it| {
            let metric = (it.of)(server);
            results.median(metric).map(|median| metric.unit().show(median)).unwrap_or_default()
        });
        let is_measured = figures.iter().any(|figure| !figure.is_empty());
        is_measured.then(|| format!("{server} | {}", figures.join(" | ")))
    });
    table(&format!("Server | {}", COMPARISONS.map(|it| it.title).join(" | ")), rows)
}

fn targets(results: &Results) -> String {
    let rows = verdicts(results).into_iter().map(|it| {
        let is_met = if it.is_met { "yes" } else { "**no**" };
        format!("{} | {} | {} | {is_met}", it.what, it.figure, it.target)
    });
    table("Measure | Figure | Target | Met", rows)
}

fn runs(results: &Results) -> String {
    let rows = results.samples.iter().map(|(metric, samples)| {
        let figures: Vec<_> = samples.iter().map(|it| metric.unit().show(it.value)).collect();
        format!("{metric} | {} | {}", figures.join(", "), samples[samples.len() / 2].note)
    });
    table("Measure | Each run | In the median run (CPU as a share of one core)", rows)
}

/// Nothing at all if there are no rows.
fn table(heading: &str, rows: impl Iterator<Item = String>) -> String {
    let rows: String = rows.map(|row| format!("| {row} |\n")).collect();
    let rule = "|---".repeat(heading.split('|').count());
    if rows.is_empty() { rows } else { format!("| {heading} |\n{rule}|\n{rows}") }
}

fn list(items: &[String]) -> String {
    items.iter().map(|item| format!("- {item}\n")).collect()
}

//! Bar charts of the comparisons, as text and as SVG.

use clap::ValueEnum;

use super::Results;
use super::metric::COMPARISONS;
use crate::bench::servers::Contender;

struct Panel {
    title: String,
    bars: Vec<Bar>,
}

struct Bar {
    server: Contender,
    /// Of the longest in its panel.
    fraction: f64,
    figure: String,
}

fn panels(results: &Results) -> impl Iterator<Item = Panel> {
    COMPARISONS.into_iter().filter_map(|it| {
        let medians = Contender::value_variants()
            .iter()
            .filter_map(|&server| Some((server, results.median((it.of)(server))?)));
        let most = medians.clone().map(|(_, median)| median).reduce(f64::max)?;
        let bars = medians.map(|(server, median)| Bar {
            server,
            fraction: (median / most).max(0.0),
            figure: (it.of)(server).unit().show(median),
        });
        Some(Panel {
            title: format!("{} ({} is better)", it.title, it.better),
            bars: bars.collect(),
        })
    })
}

pub fn text(results: &Results) -> String {
    const COLUMNS: f64 = 48.0;
    let panels = panels(results).map(|Panel { title, bars }| {
        let lines = bars.iter().map(|Bar { server, fraction, figure }| {
            format!("  {server:<13}{} {figure}\n", "█".repeat((fraction * COLUMNS).ceil() as usize))
        });
        format!("{title}\n{}", lines.collect::<String>())
    });
    let body = panels.collect::<Vec<_>>().join("\n");
    if body.is_empty() { body } else { format!("```text\n{body}```\n") }
}

/// Two panels a row, on a background of its own so that it reads on a dark page too.
pub fn svg(results: &Results) -> String {
    const PANEL_WIDTH: usize = 440;
    const LINE_HEIGHT: usize = 22;
    const BAR_START: f64 = 112.0;
    const LONGEST_BAR: f64 = 240.0;
    let panels: Vec<Panel> = panels(results).collect();
    let panel_height = LINE_HEIGHT * (panels.iter().map(|it| it.bars.len()).max().unwrap_or(0) + 2);
    let (width, height) = (PANEL_WIDTH * 2, panel_height * panels.len().div_ceil(2));

    let mut lines = vec![
        format!(r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}""#),
        r#"     font-family="sans-serif" font-size="13">"#.into(),
        r#"<rect width="100%" height="100%" fill="white"/>"#.into(),
    ];
    for (at, Panel { title, bars }) in panels.iter().enumerate() {
        let (x, y) = (at % 2 * PANEL_WIDTH, at / 2 * panel_height + LINE_HEIGHT);
        lines.push(format!(r#"<g transform="translate({x} {y})">"#));
        lines.push(format!(r#"<text x="12" font-weight="bold">{title}</text>"#));
        for (row, Bar { server, fraction, figure }) in bars.iter().enumerate() {
            let (baseline, length) = ((row + 1) * LINE_HEIGHT, fraction * LONGEST_BAR);
            let (top, end) = (baseline - 13, BAR_START + length + 6.0);
            let fill = match server {
                Contender::Floor => "lightgray",
                Contender::FanwireEdge | Contender::FanwireRun => "royalblue",
                _ => "slategray",
            };
            lines.extend([
                format!(r#"<text x="12" y="{baseline}">{server}</text>"#),
                format!(r#"<rect x="{BAR_START}" y="{top}" width="{length:.1}" height="16" fill="{fill}"/>"#),
                format!(r#"<text x="{end:.1}" y="{baseline}">{figure}</text>"#),
            ]);
        }
        lines.push("</g>".into());
    }
    lines.join("\n") + "\n</svg>\n"
}

//! The speed-ups as a bar chart in SVG.

use std::fmt::Write;

use super::table::Row;

/// In pixels.
const LABELS: f64 = 150.0;
const BARS: f64 = 480.0;
const ROW: usize = 20;
const TOP: usize = 36;

/// Bars start at 1, on a logarithmic scale, so that a slowdown points the other way.
pub(super) fn svg(rows: &[Row]) -> String {
    let mut bars: Vec<(&str, f64)> = rows.iter().map(|row| (&*row.name, row.standing.speedup)).collect();
    bars.sort_by(|a, b| b.1.total_cmp(&a.1));
    let (least, most) = bars.iter().fold((0.95, 1.1), |(least, most), bar| (bar.1.min(least), bar.1.max(most)));
    let x = |speedup: f64| LABELS + BARS * (speedup / least).ln() / (most / least).ln();
    let (width, height, one) = (LABELS + BARS + 60.0, TOP + ROW * bars.len() + 8, x(1.0));
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="#fff"/>
<text x="8" y="20" font-weight="bold">Speed with Outrigger on, against off (logarithmic scale)</text>
"##
    );
    for (index, (name, speedup)) in bars.into_iter().enumerate() {
        let (name, y) = (html_escape::encode_text(&crate::terminal::plain(name)).into_owned(), TOP + ROW * index);
        let (left, right) = (x(speedup).min(one), x(speedup).max(one));
        let colour = if speedup < 1.0 { "#c53" } else { "#37c" };
        _ = writeln!(
            svg,
            r#"<text x="{}" y="{}" text-anchor="end">{name}</text><rect x="{left:.1}" y="{y}" width="{:.1}" height="15" fill="{colour}"/><text x="{:.1}" y="{1}">{speedup:.2}x</text>"#,
            LABELS - 8.0,
            y + 12,
            right - left,
            right + 6.0,
        );
    }
    svg + &format!(
        "<line x1=\"{one:.1}\" y1=\"{}\" x2=\"{one:.1}\" y2=\"{}\" stroke=\"#444\"/>\n</svg>\n",
        TOP - 4,
        height - 8
    )
}

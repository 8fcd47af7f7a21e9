//! Draws ratios as bars on a logarithmic axis.

use crate::report::{Ratio, rounded};
use anyhow::Result;
use plotters::{
    prelude::*,
    style::text_anchor::{HPos, Pos, VPos},
};
use std::path::Path;

const WIN: RGBColor = RGBColor(0x1f, 0x77, 0xb4);
const LOSS: RGBColor = RGBColor(0xe0, 0x7b, 0x1a);
const ROW_HEIGHT: u32 = 24;
/// Longer bars are cut here, or they would squeeze all the others.
const LONGEST_BAR: f64 = 1000.0;

/// One bar for each ratio.
pub fn bars(path: &Path, title: &str, ratios: &[&Ratio]) -> Result<()> {
    let canvas = SVGBackend::new(path, (860, 100 + ROW_HEIGHT * ratios.len() as u32)).into_drawing_area();
    canvas.fill(&WHITE)?;
    let (low, high) =
        ratios.iter().fold((0.5, 10.0), |(low, high), row| (row.ratio.min(low), row.ratio.max(high)));
    let mut chart = ChartBuilder::on(&canvas)
        .caption(title, ("sans-serif", 20))
        .margin(12)
        .margin_left(330)
        .margin_right(40)
        .x_label_area_size(44)
        .build_cartesian_2d((low / 1.5..high.min(LONGEST_BAR) * 2.0).log_scale(), ratios.len() as f64..0.0)?;
    chart
        .configure_mesh()
        .disable_y_mesh()
        .light_line_style(TRANSPARENT)
        .x_labels(6)
        .x_label_formatter(&|ratio| format!("{ratio}×"))
        .x_desc("the peer's cost over ours: right of 1× we are better")
        .label_style(("sans-serif", 15))
        .draw()?;

    let text = |side: HPos| TextStyle::from(("sans-serif", 15)).pos(Pos::new(side, VPos::Center));
    for (at, row) in ratios.iter().enumerate() {
        let (top, colour) = (at as f64, if row.ratio >= 1.0 { WIN } else { LOSS });
        let end = row.ratio.min(LONGEST_BAR);
        chart.draw_series([Rectangle::new([(1.0, top + 0.2), (end, top + 0.8)], colour.filled())])?;
        let (x, y) = chart.backend_coord(&(end.max(1.0), top + 0.5));
        canvas.draw_text(&format!("{}×", rounded(row.ratio)), &text(HPos::Left), (x + 6, y))?;
        let threads =
            if row.threads == 1 { "1 thread".to_owned() } else { format!("{} threads", row.threads) };
        canvas.draw_text(
            &format!("{}, {threads}, vs {}", row.case, row.peer),
            &text(HPos::Right),
            (320, y),
        )?;
    }
    Ok(canvas.present()?)
}

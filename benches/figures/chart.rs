//! Throughput against writers, as an SVG under `docs/`.

use plotters::prelude::*;

use crate::Outcome;

/// Told apart by people who are colour-blind too.
const COLOURS: [RGBColor; 8] = [
    RGBColor(0, 114, 178),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
    RGBColor(213, 94, 0),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(136, 34, 85),
    RGBColor(204, 121, 167),
];
const LIMIT: RGBColor = RGBColor(170, 170, 170);

pub struct Line {
    pub name: &'static str,
    pub colour: usize,
    pub points: Vec<(f64, f64)>,
}

pub fn draw(name: &str, title: &str, limit_per_writer: f64, lines: &[Line]) -> Outcome {
    let path = format!("{}/docs/throughput-{name}.svg", env!("CARGO_MANIFEST_DIR"));
    let area = SVGBackend::new(&path, (760, 460)).into_drawing_area();
    area.fill(&WHITE)?;
    let most = lines
        .iter()
        .flat_map(|line| &line.points)
        .map(|(writers, _)| *writers)
        .fold(1.0, f64::max);
    let mut chart = ChartBuilder::on(&area)
        .caption(title, ("sans-serif", 20))
        .margin(20)
        .x_label_area_size(44)
        .y_label_area_size(76)
        .build_cartesian_2d(
            (1.0..most).log_scale().base(2.0),
            (1.0..2.0 * most * limit_per_writer).log_scale(),
        )?;
    let whole = |value: &f64| format!("{value:.0}");
    let mut mesh = chart.configure_mesh();
    mesh.x_desc("Writers")
        .y_desc("Acknowledged writes a second")
        .label_style(("sans-serif", 15));
    mesh.x_label_formatter(&whole)
        .y_label_formatter(&whole)
        .max_light_lines(0)
        .draw()?;
    let limit = vec![(1.0, limit_per_writer), (most, most * limit_per_writer)];
    let lines = lines
        .iter()
        .map(|line| (line.name, COLOURS[line.colour], line.points.clone()));
    for (name, colour, points) in [("The limit: writers / RT", LIMIT, limit)]
        .into_iter()
        .chain(lines)
    {
        let style = colour.filled().stroke_width(2);
        let series = chart.draw_series(
            LineSeries::new(points.into_iter().map(|(x, y)| (x, y.max(1.0))), style).point_size(3),
        )?;
        series
            .label(name)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    let mut legend = chart.configure_series_labels();
    legend
        .position(SeriesLabelPosition::LowerRight)
        .background_style(WHITE)
        .label_font(("sans-serif", 15))
        .draw()?;
    Ok(area.present()?)
}

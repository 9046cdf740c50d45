//! The report as one page, with its charts as inline SVG and no script.

use ferryline_protocol::{Error, Result};
use plotters::prelude::*;

use super::{Interval, Report};
use crate::faults::{Mishap, Trouble};

const STYLE: &str = "body{font:16px/1.5 system-ui,sans-serif;color:#1b1f24;background:#fff;max-width:920px;\
margin:2em auto;padding:0 1em}th{text-align:left;vertical-align:top;padding-right:2em;white-space:nowrap}\
td{overflow-wrap:anywhere}svg{width:100%;height:auto}h2{margin:1.4em 0 .2em;font-size:1.15em}";
const OURS: RGBColor = RGBColor(0, 114, 178);
const WORSE: RGBColor = RGBColor(213, 94, 0);
const OTHER: RGBColor = RGBColor(110, 110, 110);

struct Line {
    label: &'static str,
    colour: RGBColor,
    points: Vec<(f64, f64)>,
}

fn line(
    label: &'static str,
    colour: RGBColor,
    report: &Report,
    figure: impl Fn(&Interval) -> Option<f64>,
) -> Line {
    let point = |interval: &Interval| Some((interval.end.as_secs_f64(), figure(interval)?));
    Line {
        label,
        colour,
        points: report.timeline().iter().filter_map(point).collect(),
    }
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}

fn table(rows: impl IntoIterator<Item = (impl AsRef<str>, String)>) -> String {
    let rows = rows
        .into_iter()
        .map(|(label, text)| format!("<tr><th>{}<td>{}", escaped(label.as_ref()), escaped(&text)));
    format!("<table>{}</table>", String::from_iter(rows))
}

pub fn page(report: &Report, baseline: Option<&Report>) -> Result<String> {
    let median = |interval: &Interval| Some(interval.latency_ms?.0);
    let mut rates = vec![line("acknowledged", OURS, report, |interval| {
        Some(interval.writes_per_s)
    })];
    rates.extend((report.failed > 0).then(|| {
        line("failed", WORSE, report, |interval| {
            Some(interval.failures_per_s)
        })
    }));
    rates.extend(baseline.map(|off| {
        line("group commit off", OTHER, off, |interval| {
            Some(interval.writes_per_s)
        })
    }));
    let latencies = [
        line("p50", OURS, report, median),
        line("p99", WORSE, report, |interval| {
            Some(interval.latency_ms?.1)
        }),
    ];
    let mut body = table(report.summary());
    body += &format!("<h2>Writes a second</h2>{}", chart(&rates)?);
    body += &format!("<h2>Latency in milliseconds</h2>{}", chart(&latencies)?);
    body.extend(
        baseline.map(|off| format!("<h2>With group commit off</h2>{}", table(off.summary()))),
    );
    body += &faults(report);
    let options = &report.run.world.options;
    Ok(format!(
        "<!doctype html><html lang=en><meta charset=utf-8><meta name=viewport content='width=device-width'>\
         <title>Ferryline simulation</title><style>{STYLE}</style><h1>Ferryline simulation</h1>\
         <p>Workload: {:?}. Writers: {}. Branches: {}. Coordinators: {}. Added latency: {:?}. Seed: {}.</p>{body}</html>",
        options.workload,
        options.writers,
        options.branches,
        options.coordinators,
        options.latency,
        options.seed
    ))
}

fn faults(report: &Report) -> String {
    let plan = &report.run.world.plan;
    let mishaps = plan.mishaps.iter().map(|(mishap, chance)| {
        (
            format!("{:.1}% of requests", 100.0 * chance),
            in_words(*mishap).to_owned(),
        )
    });
    let episodes = plan.episodes.iter().map(|episode| {
        let what = match episode.trouble {
            Trouble::Outage => "The store is down".to_owned(),
            Trouble::Throttling => "The store throttles".to_owned(),
            Trouble::Pause(victim) => format!("Coordinator {victim} is paused"),
            Trouble::Partition(from, to) => format!("Coordinator {from} cannot reach {to}"),
            Trouble::Restart(victim) => format!("Coordinator {victim} restarts"),
            Trouble::Crash(victim) => format!("Coordinator {victim} crashes"),
            Trouble::Skew(victim, millis) => format!(
                "The clock of coordinator {victim} is off by {} s",
                millis / 1000
            ),
        };
        let [start, end] =
            [episode.during.start, episode.during.end].map(|time| time.as_secs_f64());
        match episode.during.is_empty() {
            true => (format!("At {start:.1} s"), what),
            false => (format!("{start:.1} s to {end:.1} s"), what),
        }
    });
    match report.run.world.options.faults {
        true => format!("<h2>Faults</h2>{}", table(mishaps.chain(episodes))),
        false => String::new(),
    }
}

fn in_words(mishap: Mishap) -> &'static str {
    match mishap {
        Mishap::FailsBefore => "Fail before their effect",
        Mishap::FailsAfter => "Fail after their effect",
        Mishap::LandsLate => "Time out, and land much later",
        Mishap::FalselyExists => "Are told of an object that does not exist",
        Mishap::ExistsAfter => "Are told that their own object exists already",
        Mishap::Refused => "Have their credentials refused",
        Mishap::Stalls => "Stall",
        Mishap::Slow => "Are slow",
    }
}

fn chart(lines: &[Line]) -> Result<String> {
    let points = lines.iter().flat_map(|line| &line.points);
    let (right, top) = points.fold((0.001_f64, 1.0_f64), |(right, top), (x, y)| {
        (right.max(*x), top.max(*y))
    });
    let (mut svg, font) = (String::new(), ("sans-serif", 17));
    let area = SVGBackend::with_string(&mut svg, (900, 300)).into_drawing_area();
    let mut builder = ChartBuilder::on(&area);
    builder
        .margin(14)
        .x_label_area_size(44)
        .y_label_area_size(60);
    // The space above the lines is the legend's.
    let mut chart = builder
        .build_cartesian_2d(0.0..right, 0.0..top * 1.5)
        .map_err(Error::internal)?;
    let mut mesh = chart.configure_mesh();
    mesh.x_desc("seconds")
        .label_style(font)
        .y_labels(6)
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.1));
    mesh.y_label_formatter(&|y| format!("{y}"))
        .draw()
        .map_err(Error::internal)?;
    for Line {
        label,
        colour,
        points,
    } in lines
    {
        let style = colour.stroke_width(2);
        let series = chart
            .draw_series(LineSeries::new(points.clone(), style).point_size(1))
            .map_err(Error::internal)?;
        series
            .label(*label)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    let mut legend = chart.configure_series_labels();
    legend
        .position(SeriesLabelPosition::UpperRight)
        .label_font(font)
        .draw()
        .map_err(Error::internal)?;
    drop((chart, area));
    Ok(svg)
}

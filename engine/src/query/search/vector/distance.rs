//! Distances from a query: exactly, or within bounds from vectors that have a byte for each number.

use ferryline_protocol::Metric;
use lance_linalg::distance::{cosine_distance, dot_f32, l2_f32};

/// Rounding moves a vector towards a query or away by less than this many steps, nearly always: it
/// is 2.5 standard deviations.
const ERROR_STEPS: f32 = 0.72;
const LANES: usize = 16;

pub struct Probe<'a> {
    pub metric: Metric,
    pub vector: &'a [f32],
    /// As an index sees it: under the cosine, it has length 1.
    pub indexed: Vec<f32>,
    min_distance: f32,
}

#[derive(Clone, Copy)]
pub struct Bounds {
    pub low: f32,
    pub high: f32,
}

impl<'a> Probe<'a> {
    pub fn new(metric: Metric, vector: &'a [f32], min_distance: Option<f32>) -> Self {
        let scale = if metric == Metric::Cosine {
            wide_dot(vector, vector).sqrt()
        } else {
            1.0
        };
        Self {
            metric,
            vector,
            min_distance: min_distance.unwrap_or(f32::NEG_INFINITY),
            indexed: vector
                .iter()
                .map(|number| (f64::from(*number) / scale) as f32)
                .collect(),
        }
    }

    /// NaN if there is none, or if it is too near.
    pub fn distance(&self, other: &[f32]) -> f32 {
        Some(self.measure(other))
            .filter(|distance| *distance >= self.min_distance)
            .unwrap_or(f32::NAN)
    }

    fn measure(&self, other: &[f32]) -> f32 {
        match self.metric {
            Metric::Cosine => match dot_f32(other, other).is_normal() {
                true => cosine_distance(&self.indexed, other),
                false => {
                    (1.0 - wide_dot(&self.indexed, other) / wide_dot(other, other).sqrt()) as f32
                }
            },
            Metric::Dot => Some(1.0 - dot_f32(self.vector, other))
                .filter(|distance| distance.is_finite())
                .unwrap_or_else(|| (1.0 - wide_dot(self.vector, other)) as f32),
            _ => l2_f32(self.vector, other),
        }
    }

    /// What a vector was put in its partition by.
    pub fn distance_to_centre(&self, centre: &[f32]) -> f32 {
        match self.metric {
            Metric::Dot => -dot_f32(&self.indexed, centre),
            _ => l2_f32(&self.indexed, centre),
        }
    }
}

fn wide_dot(one: &[f32], other: &[f32]) -> f64 {
    one.iter()
        .zip(other)
        .map(|(one, other)| f64::from(*one) * f64::from(*other))
        .sum()
}

/// A probe on the scale of one segment, where the byte `b` stands for the middle of the `b`th step.
pub struct ScaledProbe {
    metric: Metric,
    numbers: Vec<f32>,
    step: f32,
    /// For the dot product: the distance to a vector of zero bytes, and how far off a distance may be.
    base: f32,
    error: f32,
}

impl ScaledProbe {
    pub fn new(probe: &Probe<'_>, (start, step): (f32, f32)) -> Self {
        let (zero, vector) = (start + step / 2.0, &probe.indexed);
        let numbers = match probe.metric {
            Metric::Dot => vector.clone(),
            _ => vector.iter().map(|number| (number - zero) / step).collect(),
        };
        let error = ERROR_STEPS * step * dot_f32(vector, vector).sqrt();
        Self {
            metric: probe.metric,
            numbers,
            step,
            base: 1.0 - zero * vector.iter().sum::<f32>(),
            error,
        }
    }

    pub fn bounds(&self, bytes: &[u8]) -> Bounds {
        if self.metric == Metric::Dot {
            let distance = self.base
                - self.step * sum_over(&self.numbers, bytes, |number, byte| number * byte);
            return Bounds {
                low: distance - self.error,
                high: distance + self.error,
            };
        }
        let squares = sum_over(&self.numbers, bytes, |number, byte| {
            (number - byte) * (number - byte)
        });
        // Rounding adds a twelfth of a step's square for each number, on average.
        let low = ((squares - bytes.len() as f32 / 12.0).max(0.0).sqrt() - ERROR_STEPS).max(0.0);
        let (high, unit) = (
            squares.sqrt() + ERROR_STEPS,
            self.step * self.step
                / if self.metric == Metric::Cosine {
                    2.0
                } else {
                    1.0
                },
        );
        Bounds {
            low: low * low * unit,
            high: high * high * unit,
        }
    }
}

/// In lanes, so that the compiler may use vector instructions.
fn sum_over(numbers: &[f32], bytes: &[u8], term: impl Fn(f32, f32) -> f32) -> f32 {
    let ((numbers, last_numbers), (bytes, last_bytes)) =
        (numbers.as_chunks::<LANES>(), bytes.as_chunks::<LANES>());
    let mut sums = [0.0; LANES];
    for (numbers, bytes) in numbers.iter().zip(bytes) {
        for lane in 0..LANES {
            sums[lane] += term(numbers[lane], f32::from(bytes[lane]));
        }
    }
    let last = last_numbers
        .iter()
        .zip(last_bytes)
        .map(|(number, byte)| term(*number, f32::from(*byte)));
    sums.into_iter().chain(last).sum()
}

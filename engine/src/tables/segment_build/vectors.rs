//! Choosing a vector segment's kind and partitions from a look at all its vectors.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, FixedSizeListArray, Float32Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Float32Type};
use ferryline_protocol::Metric;
use futures::TryStreamExt;
use lance::index::vector::VectorIndexParams;
use lance_index::vector::ivf::IvfBuildParams;
use lance_index::vector::kmeans::{KMeans, KMeansParams};
use lance_index::vector::sq::builder::SQBuildParams;
use lance_linalg::distance::{DistanceType, l2_f32, norm_l2};
use xxhash_rust::xxh3::xxh3_64;

use super::{Build, row_id};
use crate::error::{Error, Result};

/// The file in a segment's folder that lists the rows which are too extreme for its partitions.
pub const EXTREME_ROWS: &str = "extreme.rows";
/// Sums of squares of larger numbers overflow, and those of smaller ones than its inverse vanish.
pub const EXTREME: f32 = 1e15;
const LEAST_PARTITION_ROWS: usize = 256;
/// Vectors that train each partition's centre, and the rounds that they get.
const TRAINING_SAMPLE: usize = 40;
const TRAINING_ROUNDS: u32 = 12;
/// A number may take a byte if near vectors are this many steps of it apart.
const STEPS_BETWEEN_NEIGHBOURS: f32 = 64.0;

/// What the vectors of a segment are like. Under the cosine, they have been scaled to length 1.
pub struct Survey {
    metric: Metric,
    length: usize,
    rows: usize,
    sample: Vec<f32>,
    bounds: (f32, f32),
    longest: f32,
    pub extreme: Vec<u64>,
}

/// The numbers of a column of vectors, one vector after another.
pub fn floats(column: &ArrayRef) -> Result<Float32Array> {
    let vectors = column
        .as_fixed_size_list_opt()
        .ok_or_else(|| Error::internal("they are no vectors"))?;
    let numbers = cast(vectors.values(), &DataType::Float32).map_err(Error::internal)?;
    Ok(numbers.as_primitive::<Float32Type>().clone())
}

fn partitions(rows: usize) -> usize {
    (rows / LEAST_PARTITION_ROWS)
        .min(rows.isqrt() * 3 / 2)
        .max(1)
}

impl Build<'_> {
    pub(super) async fn survey(&self, metric: Metric) -> Result<Survey> {
        let length = self.table.layout.def.def.columns()[self.column]
            .kind
            .vector_length()
            .unwrap_or(1) as usize;
        let rows = self
            .inputs
            .iter()
            .map(|input| input.live_rows as usize)
            .sum::<usize>();
        let one_in = (rows / (TRAINING_SAMPLE * partitions(rows)).max(1024)).max(1) as u64;
        let mut survey = Survey {
            metric,
            length,
            rows: 0,
            sample: Vec::new(),
            bounds: (f32::MAX, f32::MIN),
            longest: 0.0,
            extreme: Vec::new(),
        };
        let mut values = self.values();
        while let Some((fragment, offsets, column)) = values.try_next().await? {
            let numbers = floats(&column)?;
            for (row, vector) in numbers
                .values()
                .chunks_exact(length)
                .enumerate()
                .filter(|(row, _)| column.is_valid(*row))
            {
                let id = row_id(fragment, offsets[row]);
                survey.add(
                    id,
                    vector,
                    xxh3_64(&id.to_le_bytes()).is_multiple_of(one_in),
                );
            }
        }
        Ok(survey)
    }
}

impl Survey {
    fn add(&mut self, id: u64, vector: &[f32], is_sampled: bool) {
        let (low, high) = vector
            .iter()
            .fold((f32::MAX, f32::MIN), |(low, high), number| {
                (low.min(*number), high.max(*number))
            });
        let (largest, norm, is_cosine) = (
            high.max(-low),
            norm_l2(vector),
            self.metric == Metric::Cosine,
        );
        if norm.is_nan() || (is_cosine && largest == 0.0) {
            return;
        } else if largest > EXTREME || (is_cosine && largest < EXTREME.recip()) {
            return self.extreme.push(id);
        }
        let scale = if is_cosine { norm.recip() } else { 1.0 };
        self.bounds = (
            self.bounds.0.min(low * scale),
            self.bounds.1.max(high * scale),
        );
        (self.rows, self.longest) = (self.rows + 1, self.longest.max(norm));
        if is_sampled || self.sample.is_empty() {
            self.sample
                .extend(vector.iter().map(|number| number * scale));
        }
    }

    /// `None` if there is no vector to index. `item` is the type of the column's numbers.
    pub fn params(&self, item: &DataType) -> Result<Option<VectorIndexParams>> {
        if self.rows == 0 {
            return Ok(None);
        }
        let centres = Arc::new(self.as_vectors(self.centres()?, item)?);
        let ivf =
            IvfBuildParams::try_with_centroids(centres.len(), centres).map_err(Error::internal)?;
        let distance = match self.metric {
            Metric::Cosine => DistanceType::Cosine,
            Metric::Dot => DistanceType::Dot,
            _ => DistanceType::L2,
        };
        // Lance takes the scale from a sample of 256 times this many rows, and clamps the others to it.
        let bytes = SQBuildParams {
            sample_rate: self.rows,
            ..Default::default()
        };
        Ok(Some(match self.suits_bytes() {
            true => VectorIndexParams::with_ivf_sq_params(distance, ivf, bytes),
            false => VectorIndexParams::with_ivf_flat_params(distance, ivf),
        }))
    }

    /// Whether a byte for each number, on one scale, tells near vectors apart. An outlier, a sentinel,
    /// one wide dimension or tight clusters make its steps too coarse.
    fn suits_bytes(&self) -> bool {
        let vectors = Vec::from_iter(self.sample.chunks_exact(self.length));
        let to_nearest = |one: &&[f32]| {
            vectors
                .iter()
                .map(|other| l2_f32(one, other))
                .filter(|distance| *distance > 0.0)
                .min_by(f32::total_cmp)
        };
        let mut nearest = Vec::from_iter(
            vectors
                .iter()
                .step_by(vectors.len().div_ceil(40))
                .filter_map(to_nearest),
        );
        nearest.sort_unstable_by(f32::total_cmp);
        let step = (self.bounds.1 - self.bounds.0) / f32::from(u8::MAX);
        nearest
            .get(nearest.len() / 10)
            .is_some_and(|near| near.sqrt() >= STEPS_BETWEEN_NEIGHBOURS * step)
    }

    fn centres(&self) -> Result<Vec<f32>> {
        let mut norms = Vec::from_iter(self.sample.chunks_exact(self.length).map(norm_l2));
        norms.sort_unstable_by(f32::total_cmp);
        // A long vector has a large dot product with queries far from its own direction.
        let is_uneven = self.metric == Metric::Dot && self.longest > 2.0 * norms[norms.len() / 2];
        let count = partitions(self.rows).min(norms.len());
        if is_uneven || count == 1 {
            return Ok(self.sample[..self.length].to_vec());
        }
        let params = KMeansParams {
            seed: Some(0),
            ..KMeansParams::new(None, TRAINING_ROUNDS, 1, DistanceType::L2)
        };
        let trained = KMeans::new_with_params(
            &self.as_vectors(self.sample.clone(), &DataType::Float32)?,
            count,
            &params,
        );
        let mut centres = trained
            .map_err(Error::internal)?
            .centroids
            .as_primitive::<Float32Type>()
            .values()
            .to_vec();
        for centre in centres
            .chunks_exact_mut(self.length)
            .filter(|_| self.metric == Metric::Dot)
        {
            let norm = norm_l2(centre).max(f32::MIN_POSITIVE);
            centre.iter_mut().for_each(|number| *number /= norm);
        }
        Ok(centres)
    }

    fn as_vectors(&self, numbers: Vec<f32>, item: &DataType) -> Result<FixedSizeListArray> {
        let numbers = cast(&Float32Array::from(numbers), item).map_err(Error::internal)?;
        FixedSizeListArray::try_new(
            Arc::new(Field::new_list_field(item.clone(), true)),
            self.length as i32,
            numbers,
            None,
        )
        .map_err(Error::internal)
    }
}

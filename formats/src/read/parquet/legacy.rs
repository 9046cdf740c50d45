//! What older writers put in a Parquet file, and Arrow's reader would refuse or misread.

use std::fs::File;
use std::sync::Arc;

use arrow::array::ArrayData;
use arrow::datatypes::{DataType, FieldRef, IntervalUnit, Schema, TimeUnit};
use ferryline_protocol::Error;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::{ConvertedType, Type};
use parquet::errors::Result;
use parquet::schema::types::ColumnDescPtr;

/// Some writers say "no dictionary" with an offset of 0.
pub fn mended(file: ArrowReaderMetadata) -> Result<ArrowReaderMetadata> {
    let mut footer = Arc::unwrap_or_clone(file.metadata().clone()).into_builder();
    let mut groups = footer.take_row_groups();
    for chunk in groups.iter_mut().flat_map(|group| group.columns_mut()) {
        if chunk.dictionary_page_offset() == Some(0) {
            *chunk = chunk
                .clone()
                .into_builder()
                .set_dictionary_page_offset(None)
                .build()?;
        }
    }
    ArrowReaderMetadata::try_new(
        footer.set_row_groups(groups).build().into(),
        Default::default(),
    )
}

/// Has INT96 times read in microseconds, since nanoseconds end in 2262. The inner error is for a
/// value that would lose something: a finer time, or the months of an interval.
pub fn in_microseconds(
    bytes: &File,
    file: ArrowReaderMetadata,
) -> Result<Result<ArrowReaderMetadata, Error>> {
    let leaves = file.parquet_schema().columns();
    let legacy = Vec::from_iter((0..leaves.len()).filter(|at| is_legacy(&leaves[*at])));
    if legacy.is_empty() {
        return Ok(Ok(file));
    }
    let wanted = read_as(&file, TimeUnit::Microsecond, IntervalUnit::DayTime)?;
    let other = read_as(&file, TimeUnit::Nanosecond, IntervalUnit::YearMonth)?;
    for leaf in legacy {
        let column = |file: &ArrowReaderMetadata| {
            let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(
                bytes.try_clone()?,
                file.clone(),
            );
            let root = file.parquet_schema().get_column_root_idx(leaf);
            reader
                .with_projection(ProjectionMask::roots(file.parquet_schema(), [root]))
                .build()
        };
        for (wanted, other) in column(&wanted)?.zip(column(&other)?) {
            if let Some(loss) = loss(&wanted?.column(0).to_data(), &other?.column(0).to_data()) {
                let name = leaves[leaf].path().string();
                let error = Error::invalid(format!("column {name} holds {loss}"));
                return Ok(Err(error
                    .with_hint("write that column as text")
                    .with("column", name)));
            }
        }
    }
    Ok(Ok(wanted))
}

fn is_legacy(leaf: &ColumnDescPtr) -> bool {
    leaf.physical_type() == Type::INT96 || leaf.converted_type() == ConvertedType::INTERVAL
}

fn read_as(
    file: &ArrowReaderMetadata,
    times: TimeUnit,
    intervals: IntervalUnit,
) -> Result<ArrowReaderMetadata> {
    let mut leaves = file.parquet_schema().columns().iter();
    let mut retype = |leaf: &DataType| match (leaves.next().is_some_and(is_legacy), leaf) {
        (true, DataType::Timestamp(_, zone)) => {
            DataType::Timestamp(times, zone.clone().or(Some("UTC".into())))
        }
        (true, DataType::Interval(_)) => DataType::Interval(intervals),
        _ => leaf.clone(),
    };
    let fields = file
        .schema()
        .fields()
        .iter()
        .map(|field| with_leaves(field, &mut retype));
    let options = ArrowReaderOptions::new().with_schema(Schema::new(Vec::from_iter(fields)).into());
    ArrowReaderMetadata::try_new(file.metadata().clone(), options)
}

fn with_leaves(field: &FieldRef, retype: &mut dyn FnMut(&DataType) -> DataType) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::List(item) => DataType::List(with_leaves(item, retype)),
        DataType::LargeList(item) => DataType::LargeList(with_leaves(item, retype)),
        DataType::FixedSizeList(item, length) => {
            DataType::FixedSizeList(with_leaves(item, retype), *length)
        }
        DataType::Map(entry, is_sorted) => DataType::Map(with_leaves(entry, retype), *is_sorted),
        DataType::Struct(fields) => DataType::Struct(
            fields
                .iter()
                .map(|field| with_leaves(field, retype))
                .collect(),
        ),
        leaf => retype(leaf),
    };
    Arc::new((**field).clone().with_data_type(data_type))
}

/// What the other reading of a column shows, and the wanted one lacks.
fn loss(wanted: &ArrayData, other: &ArrayData) -> Option<&'static str> {
    let mut rows = (0..wanted.len()).filter(|row| wanted.is_valid(*row));
    match (wanted.data_type(), other.data_type()) {
        (DataType::Timestamp(ours, _), DataType::Timestamp(theirs, _)) if ours != theirs => {
            let (micros, nanos) = (wanted.buffer::<i64>(0), other.buffer::<i64>(0));
            rows.any(|row| micros[row].wrapping_mul(1000) != nanos[row])
                .then_some("a time that is finer than a microsecond")
        }
        (_, DataType::Interval(IntervalUnit::YearMonth)) => rows
            .any(|row| other.buffer::<i32>(0)[row] != 0)
            .then_some("an interval with months, which have no fixed length"),
        _ => (wanted.child_data().iter().zip(other.child_data()))
            .find_map(|(wanted, other)| loss(wanted, other)),
    }
}

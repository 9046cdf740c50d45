//! Times are computed in microseconds, as they are stored. DataFusion prefers nanoseconds, which
//! reach only from 1677 to 2262.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{
    DataType, DurationMicrosecondType, FieldRef, IntervalMonthDayNano, IntervalMonthDayNanoType,
    TimeUnit, TimestampMicrosecondType,
};
use arrow::error::ArrowError;
use chrono::{DateTime, Datelike, NaiveDateTime, Timelike, Weekday};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::ExprSchemable;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::prelude::{Expr, cast};

use super::kernel;
use super::typing::recast;

const MICROS: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);
const NANOS_A_DAY: i128 = 86_400_000_000_000;

fn in_micros(kind: &DataType) -> Option<DataType> {
    match kind {
        DataType::Timestamp(TimeUnit::Nanosecond, zone) => {
            Some(DataType::Timestamp(TimeUnit::Microsecond, zone.clone()))
        }
        _ => None,
    }
}

pub fn field_in_micros(field: &FieldRef) -> FieldRef {
    match in_micros(field.data_type()) {
        Some(kind) => Arc::new((**field).clone().with_data_type(kind)),
        None => field.clone(),
    }
}

pub fn result_in_micros(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let kind = match &expr {
        Expr::ScalarFunction(_) | Expr::Literal(..) => in_micros(&expr.get_type(schema)?),
        _ => None,
    };
    Ok(match kind {
        Some(kind) => cast(expr, kind),
        None => expr,
    })
}

pub fn arguments_in_micros(call: &mut ScalarFunction, schema: &DFSchema) -> Result<()> {
    if let ("date_trunc" | "date_part", [_, time]) = (call.func.name(), &mut call.args[..]) {
        let kind = time.get_type(schema)?;
        if kind.is_string() || (kind == DataType::Date32 && call.func.name() == "date_trunc") {
            recast(time, &MICROS);
        } else if let DataType::Timestamp(TimeUnit::Second | TimeUnit::Millisecond, zone) = kind {
            recast(time, &DataType::Timestamp(TimeUnit::Microsecond, zone));
        }
    }
    // It would round towards 1970.
    if let ("to_unixtime", [time]) = (call.func.name(), &mut call.args[..])
        && let DataType::Timestamp(_, zone) = time.get_type(schema)?
    {
        recast(time, &DataType::Timestamp(TimeUnit::Second, zone));
    }
    Ok(())
}

/// Intervals, or durations in microseconds, as whole days and what is left of a day.
pub fn in_days(spans: &ArrayRef) -> Result<ArrayRef> {
    let split = |nanos: i128| match nanos.div_euclid(NANOS_A_DAY).try_into() {
        Ok(days) => Ok(IntervalMonthDayNano::new(
            0,
            days,
            nanos.rem_euclid(NANOS_A_DAY) as i64,
        )),
        Err(_) => Err(ArrowError::ComputeError("an interval is too long".into())),
    };
    let spans = match spans.as_primitive_opt::<DurationMicrosecondType>() {
        Some(spans) => spans.try_unary(|micros| split(i128::from(micros) * 1000)),
        None => (spans.as_primitive::<IntervalMonthDayNanoType>())
            .try_unary::<_, IntervalMonthDayNanoType, _>(|span| {
                let days = i128::from(span.months) * 30 + i128::from(span.days);
                split(days * NANOS_A_DAY + i128::from(span.nanoseconds))
            }),
    };
    Ok(Arc::new(spans?))
}

/// A date plus some hours is a timestamp. DataFusion would drop the hours.
pub fn keep_time_of_day(sides: &mut [&mut Expr; 2], schema: &DFSchema) -> Result<()> {
    for (date, other) in [(0, 1), (1, 0)] {
        let has_hours = match &*sides[other] {
            Expr::Literal(ScalarValue::IntervalMonthDayNano(Some(span)), _) => {
                span.nanoseconds != 0
            }
            span => matches!(
                span.get_type(schema)?,
                DataType::Interval(_) | DataType::Duration(_)
            ),
        };
        if has_hours && sides[date].get_type(schema)? == DataType::Date32 {
            recast(sides[date], &MICROS);
        }
    }
    Ok(())
}

/// DataFusion's `date_trunc` goes by way of nanoseconds.
pub fn replace(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let Expr::ScalarFunction(call) = &expr else {
        return Ok(expr);
    };
    let ("date_trunc", [Expr::Literal(unit, _), time]) = (call.name(), &call.args[..]) else {
        return Ok(expr);
    };
    let unit = unit.try_as_str().flatten().unwrap_or_default();
    let Some(start_of) = truncation(&unit.to_lowercase()) else {
        return Ok(expr);
    };
    let kind = time.get_type(schema)?;
    let is_utc = |zone: &Option<Arc<str>>| matches!(zone.as_deref(), None | Some("UTC" | "+00:00"));
    if !matches!(&kind, DataType::Timestamp(TimeUnit::Microsecond, zone) if is_utc(zone)) {
        return Ok(expr);
    }
    let truncate = move |micros| {
        let start = DateTime::from_timestamp_micros(micros).and_then(|t| start_of(t.naive_utc()));
        let start = start.map(|start| start.and_utc().timestamp_micros());
        start.ok_or_else(|| ArrowError::ComputeError("a time is out of range".into()))
    };
    Ok(kernel("truncate", call.args.clone(), kind, move |args| {
        let times = args[1].as_primitive::<TimestampMicrosecondType>();
        let starts = times.try_unary::<_, TimestampMicrosecondType, _>(truncate)?;
        Ok(Arc::new(starts.with_data_type(times.data_type().clone())))
    }))
}

fn truncation(unit: &str) -> Option<fn(NaiveDateTime) -> Option<NaiveDateTime>> {
    Some(match unit {
        "microsecond" => Some,
        "millisecond" => |t| t.with_nanosecond(t.nanosecond() / 1_000_000 * 1_000_000),
        "second" => |t| t.with_nanosecond(0),
        "minute" => |t| t.date().and_hms_opt(t.hour(), t.minute(), 0),
        "hour" => |t| t.date().and_hms_opt(t.hour(), 0, 0),
        "day" => |t| Some(t.date().into()),
        "week" => |t| Some(t.date().week(Weekday::Mon).checked_first_day()?.into()),
        "month" => |t| Some(t.date().with_day(1)?.into()),
        "quarter" => |t| {
            Some(
                t.date()
                    .with_day(1)?
                    .with_month0(t.month0() / 3 * 3)?
                    .into(),
            )
        },
        "year" => |t| Some(t.date().with_ordinal(1)?.into()),
        _ => return None,
    })
}

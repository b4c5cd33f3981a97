//! What a row group's statistics prove of a column's values.

use ::parquet::basic::{ColumnOrder, ConvertedType, LogicalType, SortOrder, TimeUnit};
use ::parquet::file::statistics::{Statistics, ValueStatistics};
use ::parquet::schema::types::ColumnDescriptor;

use super::Footer;

/// A date is in days, a timestamp in microseconds, and a decimal has no point.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Integer(i128),
    Float(f64),
    Bytes(Vec<u8>),
}

/// One column in one row group. What is not known is `None`.
#[derive(Debug, Default, PartialEq)]
pub struct Bounds {
    /// No value lies outside them, but for NaN.
    pub extremes: Option<(Value, Value)>,
    pub nulls: Option<u64>,
}

impl Footer {
    /// For each row group. Nothing is known of a nested column.
    pub fn bounds(&self, column: usize) -> Vec<Bounds> {
        let about = self.metadata.file_metadata();
        let is_flat = |&chunk: &usize| {
            let own = about.schema_descr().column(chunk);
            own.path().parts().len() == 1 && own.max_rep_level() == 0
        };
        let chunk = self.columns.get(column).and_then(|chunks| chunks.clone().next());
        let groups = self.metadata.row_groups().iter();
        groups
            .map(|group| {
                let at = chunk.filter(is_flat)?;
                let (chunk, order) = (group.column(at), about.column_order(at));
                let known = chunk.statistics()?;
                let extremes = extremes(known, chunk.column_descr(), order);
                Some(Bounds { extremes, nulls: known.null_count_opt() })
            })
            .map(Option::unwrap_or_default)
            .collect()
    }
}

fn extremes(
    known: &Statistics,
    column: &ColumnDescriptor,
    order: ColumnOrder,
) -> Option<(Value, Value)> {
    // The format's first statistics compared everything as signed, bytes too.
    let is_ordered = !known.is_min_max_deprecated() && order != ColumnOrder::UNDEFINED;
    let is_signed = column.sort_order() == SortOrder::SIGNED;
    let is_decimal = column.converted_type() == ConvertedType::DECIMAL;
    let of_bytes = |bytes: &[u8]| {
        if is_decimal {
            unscaled(bytes).map(Value::Integer)
        } else {
            Some(Value::Bytes(bytes.to_vec()))
        }
    };
    let of_float = |value: f64| (!value.is_nan()).then_some(Value::Float(value));
    match known {
        _ if order == ColumnOrder::UNKNOWN => None,
        Statistics::Int32(own) if is_signed => both(own, |&one| Some(Value::Integer(one.into()))),
        Statistics::Int64(own) if is_signed => {
            let (least, most) = in_micros(column, *own.min_opt()?, *own.max_opt()?);
            Some((Value::Integer(least), Value::Integer(most)))
        }
        Statistics::Float(own) => both(own, |&one| of_float(one.into())),
        Statistics::Double(own) => both(own, |&one| of_float(one)),
        _ if !is_ordered => None,
        Statistics::Int32(own) => both(own, |&one| Some(Value::Integer((one as u32).into()))),
        Statistics::Int64(own) => both(own, |&one| Some(Value::Integer((one as u64).into()))),
        Statistics::ByteArray(own) => both(own, |one| of_bytes(one.data())),
        Statistics::FixedLenByteArray(own) if is_decimal => both(own, |one| of_bytes(one.data())),
        _ => None,
    }
}

fn both<T>(
    known: &ValueStatistics<T>,
    value: impl Fn(&T) -> Option<Value>,
) -> Option<(Value, Value)> {
    Some((value(known.min_opt()?)?, value(known.max_opt()?)?))
}

/// Any other integers stay as they are.
fn in_micros(column: &ColumnDescriptor, least: i64, most: i64) -> (i128, i128) {
    let (least, most) = (i128::from(least), i128::from(most));
    let unit = match column.logical_type_ref() {
        Some(LogicalType::Timestamp(own)) => own.unit,
        _ if column.converted_type() == ConvertedType::TIMESTAMP_MILLIS => TimeUnit::MILLIS,
        _ => TimeUnit::MICROS,
    };
    match unit {
        TimeUnit::MILLIS => (least * 1000, most * 1000),
        TimeUnit::MICROS => (least, most),
        TimeUnit::NANOS => (least.div_euclid(1000), most.div_euclid(1000) + 1),
    }
}

/// From big-endian two's complement.
fn unscaled(bytes: &[u8]) -> Option<i128> {
    let mut wide = [if *bytes.first()? < 0x80 { 0 } else { 0xFF }; 16];
    wide[16usize.checked_sub(bytes.len())?..].copy_from_slice(bytes);
    Some(i128::from_be_bytes(wide))
}

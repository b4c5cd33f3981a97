//! Puts a step's stored rows in the files' order, by the places of the rows that they came from.

use std::path::{Path, PathBuf};

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{RecordBatch, RecordBatchIterator};
use arrow_select::interleave::interleave_record_batch;

use super::mask::Mask;
use super::version::Version;
use crate::Result;
use crate::tables::arrow;

const BATCH_ROWS: usize = 1 << 16;

impl Version {
    /// Writes those rows of some results whose last column has a live place, and gives their number.
    /// Rows with one place keep their order.
    pub fn in_order(&self, results: &[PathBuf], path: &Path) -> Result<u64> {
        let (schema, batches) = arrow::load(results)?;
        let (mut rows, mut wanted) = (Vec::new(), Mask::new(self.pool().end()));
        for (batch, number) in batches.iter().zip(0u32..) {
            let places = batch.column(batch.num_columns() - 1).as_primitive::<Int64Type>().values();
            rows.extend(places.iter().zip(0u32..).map(|(&place, row)| (place as u32, number, row)));
        }
        rows.sort();
        rows.iter().for_each(|&(place, ..)| wanted.add(place..place + 1));
        let runs = self.directory.leaves.iter().flat_map(|leaf| self.runs(leaf));
        let mut ordered = runs.flat_map(|run| wanted.runs(run)).flat_map(|run| {
            let from = &rows[rows.partition_point(|row| row.0 < run.start)..];
            from.iter()
                .take_while(move |row| row.0 < run.end)
                .map(|row| (row.1 as usize, row.2 as usize))
        });
        let batches: Vec<&RecordBatch> = batches.iter().collect();
        let written = std::iter::from_fn(|| {
            let some: Vec<_> = ordered.by_ref().take(BATCH_ROWS).collect();
            (!some.is_empty()).then(|| interleave_record_batch(&batches, &some))
        });
        arrow::write(RecordBatchIterator::new(written, schema), path)
    }
}

//! Excerpts: a leaf as a Parquet file of its own. Its pages are copied as they are.

use std::fs::File;
use std::io::BufWriter;
use std::path::Path;
use std::sync::Arc;

use ::parquet::basic::{Repetition, Type as PhysicalType};
use ::parquet::column::writer::ColumnCloseResult;
use ::parquet::data_type::Int32Type;
use ::parquet::file::properties::WriterProperties;
use ::parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use ::parquet::schema::types::Type;

use super::{BLOCK, Leaf, range_of};
use crate::Result;

impl Leaf<'_> {
    /// `file` needs to hold only its `ranges`. A leaf with no columns gets one of NULLs.
    pub fn write(&self, file: &File, path: &Path) -> Result<()> {
        let about = self.footer.metadata.file_metadata();
        let mut fields: Vec<_> = self.fields().cloned().collect();
        if fields.is_empty() {
            let nothing = Type::primitive_type_builder("nothing", PhysicalType::INT32);
            fields.push(Arc::new(nothing.with_repetition(Repetition::OPTIONAL).build()?));
        }
        let schema = Type::group_type_builder("excerpt").with_fields(fields).build()?;
        let pairs = about.key_value_metadata().into_iter().flatten();
        // Readers work around the faults of some writers.
        let properties = WriterProperties::builder()
            .set_created_by(about.created_by().unwrap_or_default().to_owned())
            .set_key_value_metadata(Some(pairs.filter(|one| one.key == "geo").cloned().collect()));
        let out = BufWriter::with_capacity(BLOCK, File::create(path)?);
        let mut writer = SerializedFileWriter::new(out, schema.into(), properties.build().into())?;
        let mut group = writer.next_row_group()?;
        if self.columns.is_empty() {
            self.write_nulls(&mut group)?;
        }
        for chunk in self.chunks() {
            let (start, data) = (range_of(chunk).start as i64, chunk.data_page_offset());
            let metadata = (chunk.clone().into_builder().clear_statistics())
                .set_dictionary_page_offset((start < data).then_some(start))
                .set_data_page_offset(data.max(start));
            let written = ColumnCloseResult {
                bytes_written: chunk.compressed_size() as u64,
                rows_written: self.rows() as u64,
                metadata: metadata.build()?,
                bloom_filter: None,
                column_index: None,
                offset_index: None,
            };
            group.append_column(file, written)?;
        }
        group.close()?;
        writer.close()?;
        Ok(())
    }

    fn write_nulls(&self, group: &mut SerializedRowGroupWriter<BufWriter<File>>) -> Result<()> {
        let (mut column, levels) = (group.next_column()?.expect("it has one"), vec![0; BLOCK]);
        for start in (0..self.rows() as usize).step_by(BLOCK) {
            let some = &levels[..BLOCK.min(self.rows() as usize - start)];
            column.typed::<Int32Type>().write_batch(&[], Some(some), None)?;
        }
        Ok(column.close()?)
    }
}

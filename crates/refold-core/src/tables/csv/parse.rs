//! Reads the wanted fields of CSV records into columns.

use foldhash::HashMap;

use super::Dialect;
use super::records::Records;
use crate::tables::blocks::Block;
use crate::tables::parse::Field;
use crate::tables::problem::{Fault, Problem};
use crate::tables::survey::Event;

impl Records {
    /// A field whose key is none of the file's names is NULL.
    pub(in crate::tables) fn parse(
        &mut self,
        block: &Block,
        dialect: &Dialect,
        fields: &mut [Field],
        starts: &mut Vec<u32>,
    ) -> Result<(), Problem> {
        self.find(block, dialect)?;
        if let Some(&(_, start, count)) = self.left_out.iter().find(|one| one.0 == Event::Ragged) {
            return Err(block.problem(start, Fault::Fields(count)));
        }
        starts.extend(&self.starts);
        let places: HashMap<_, _> =
            dialect.names.iter().map(|name| name.to_lowercase()).zip(0..).collect();
        for field in fields {
            match field.key.as_ref().and_then(|key| places.get(key)) {
                Some(&column) => self.read(block, dialect, column, field)?,
                None => self.starts.iter().for_each(|_| field.builder.push_null()),
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn read(
        &self,
        block: &Block,
        dialect: &Dialect,
        column: usize,
        field: &mut Field,
    ) -> Result<(), Problem> {
        let (builder, mut spare) = (&mut field.builder, Vec::new());
        for span in self.spans(column, dialect, block.bytes) {
            let Some(span) = span else {
                builder.push_null();
                continue;
            };
            let spelt = &block.bytes[span.clone()];
            if !builder.push_plain(spelt) {
                let pushed = match dialect.quoting.text(spelt, &mut spare) {
                    (text, true) if field.quotes_hide_nulls => builder.push_value(text),
                    (text, true) if builder.push_plain(text) => Some(()),
                    (text, _) => builder.push(text),
                };
                pushed.ok_or_else(|| block.problem(span.start, Fault::Value))?;
            }
        }
        Ok(())
    }
}

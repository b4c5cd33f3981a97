//! A file's schema: a name for it, and its fields as a reader nests them.

use ::parquet::basic::{ConvertedType, Repetition};
use ::parquet::schema::types::Type;

use super::Footer;
use crate::digest::Digest;

/// A column, or a part of one. A list has one child, and a map has its key and its value.
#[derive(Debug, PartialEq)]
pub struct Field(pub String, pub Option<i32>, pub Vec<Field>);

impl Footer {
    /// Files with the same one have the same columns and types.
    pub fn schema_digest(&self) -> Digest {
        let (about, mut hasher) = (self.metadata.file_metadata(), blake3::Hasher::new());
        for field in about.schema().get_fields() {
            describe(field, &mut hasher);
        }
        // GeoParquet keeps its types beside the schema.
        for pair in about.key_value_metadata().into_iter().flatten().filter(|one| one.key == "geo")
        {
            hasher.update(pair.value.as_deref().unwrap_or_default().as_bytes());
        }
        hasher.finalize().into()
    }

    pub fn fields(&self) -> Vec<Field> {
        self.metadata.file_metadata().schema().get_fields().iter().map(|one| field(one)).collect()
    }
}

pub(super) fn describe(field: &Type, hasher: &mut blake3::Hasher) {
    hasher.update(format!("{field:?}").as_bytes());
}

/// A repeated field outside a list is a list itself.
fn field(node: &Type) -> Field {
    let own = single(node);
    if is_repeated(node) { Field(own.0.clone(), own.1, vec![own]) } else { own }
}

fn single(node: &Type) -> Field {
    let about = node.get_basic_info();
    let inner = if node.is_group() { node.get_fields() } else { &[] };
    let children = match (about.converted_type(), inner) {
        (ConvertedType::LIST, [repeated]) => vec![element(node, repeated)],
        (ConvertedType::MAP | ConvertedType::MAP_KEY_VALUE, [entry]) => single(entry).2,
        _ => inner.iter().map(|one| field(one)).collect(),
    };
    Field(about.name().to_owned(), about.has_id().then(|| about.id()), children)
}

/// By the format's rules for lists, with those for the two levels that older writers use.
fn element(list: &Type, repeated: &Type) -> Field {
    let is_named =
        repeated.name() == "array" || repeated.name() == format!("{}_tuple", list.name());
    match repeated {
        Type::GroupType { fields, .. } if fields.len() == 1 && !is_named => field(&fields[0]),
        _ => single(repeated),
    }
}

fn is_repeated(node: &Type) -> bool {
    let about = node.get_basic_info();
    about.has_repetition() && about.repetition() == Repetition::REPEATED
}

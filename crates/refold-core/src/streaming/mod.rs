//! Hadoop Streaming's text protocol: how lines become records and records become lines, how keys
//! are ordered and partitioned, and the built-in `aggregate`. `tests/test_hadoop.py` holds all of
//! it to real Hadoop's bytes.

pub mod aggregate;
mod fields;
mod lines;
mod order;
mod partitioner;
mod pipe;
mod sum;

pub use fields::{KeyFields, KeySpec};
pub use order::Order;
pub use partitioner::Partitioner;
pub use pipe::{Layout, collect_lines, collect_sorted, feed_input, feed_records, write_lines};

//! Writes the next night's export of TPC-H's `lineitem`, as CSV or JSON Lines, for the benchmarks.
//!
//! Usage: `export FROM TO NIGHT PERCENT [shuffled]`. With 0 percent one row changes. Of the rows
//! that do, eight in ten get another quantity and a longer comment, one is deleted, and one gives a
//! new row at the end.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};

fn mixed(number: u64) -> u64 {
    let number = (number ^ number >> 31).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    (number ^ number >> 29).wrapping_mul(0x94d0_49bb_1331_11eb)
}

fn write_changed(line: &[u8], night: u64, out: &mut impl Write) -> std::io::Result<()> {
    let commas = line.iter().enumerate().filter(|(_, byte)| **byte == b',');
    let end = commas.map(|(at, _)| at).nth(4).expect("the fifth field is the quantity");
    let digits = line[..end].iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    let closing = line.iter().rev().take_while(|byte| b"\"}\n".contains(byte)).count();
    let (middle, closing) = line[end..].split_at(line.len() - closing - end);
    let (quantity, mark) = ((night % 50 + 1).to_string(), [b'0' + (night % 10) as u8]);
    let parts = [&line[..end - digits], quantity.as_bytes(), middle, &mark, closing];
    parts.iter().try_for_each(|part| out.write_all(part))
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [from, to, night, percent, order @ ..] = &arguments[..] else {
        return Err("give FROM TO NIGHT PERCENT [shuffled]".into());
    };
    let (night, percent): (u64, f64) = (night.parse()?, percent.parse()?);
    let mut lines = BufReader::with_capacity(1 << 20, File::open(from)?);
    let mut out = BufWriter::with_capacity(1 << 20, File::create(to)?);
    let (mut line, mut last) = (Vec::new(), Vec::new());
    if from.ends_with(".csv") {
        lines.read_until(b'\n', &mut line)?;
        out.write_all(&line)?;
    }
    for row in 0.. {
        line.clear();
        if lines.read_until(b'\n', &mut line)? == 0 {
            break;
        }
        let draw = match percent > 0.0 {
            true => mixed(row << 16 | night) as f64 / u64::MAX as f64 * 100.0 / percent,
            false => f64::from(row != 12_000_000 + night),
        };
        let mut to: &mut dyn Write = if order.is_empty() { &mut out } else { &mut last };
        match draw {
            ..0.8 => write_changed(&line, night, &mut to)?,
            ..0.9 => {}
            _ => to.write_all(&line)?,
        }
        if (0.9..1.0).contains(&draw) {
            write_changed(&line, night, &mut last)?;
        }
    }
    let rows = last.split_inclusive(|&byte| byte == b'\n').zip(0u64..);
    let mut rows: Vec<_> = rows.map(|(row, at)| (mixed(at << 16 | night | 1 << 15), row)).collect();
    if !order.is_empty() {
        rows.sort_unstable_by_key(|(rank, _)| *rank);
    }
    rows.iter().try_for_each(|(_, row)| out.write_all(row))?;
    Ok(out.flush()?)
}

//! Tables and quantities for the terminal.

use std::io::{self, Write};
use std::time::Duration;

/// Names come from files, so their control characters must not reach the terminal.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { char::REPLACEMENT_CHARACTER } else { c }).collect()
}

pub fn bytes(count: u64) -> String {
    let units = [("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];
    match units.into_iter().find(|&(_, scale)| count >= scale) {
        Some((unit, scale)) => format!("{:.1} {unit}", count as f64 / scale as f64),
        None => format!("{count} B"),
    }
}

pub fn duration(time: Duration) -> String {
    match time.as_secs_f64() {
        seconds if seconds >= 1.0 => format!("{seconds:.2} s"),
        seconds if seconds >= 1e-3 => format!("{:.3} ms", seconds * 1e3),
        seconds => format!("{:.1} µs", seconds * 1e6),
    }
}

/// Counts equal names, in order of first appearance: `2 Add, MatMul`.
pub fn tally<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    let mut counts: Vec<(&String, usize)> = Vec::new();
    for name in names {
        match counts.iter_mut().find(|(known, _)| *known == name) {
            Some((_, count)) => *count += 1,
            None => counts.push((name, 1)),
        }
    }
    let parts =
        counts.into_iter().map(|(name, count)| if count == 1 { name.clone() } else { format!("{count} {name}") });
    parts.collect::<Vec<_>>().join(", ")
}

/// Writes aligned columns, of which the first `numeric` are aligned to the right.
pub fn table<const N: usize>(out: &mut dyn Write, numeric: usize, rows: &[[String; N]]) -> io::Result<()> {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    // One long name must not push every other row off the screen.
    let widths: [usize; N] = std::array::from_fn(|column| width(column).min(72));
    for row in rows {
        let cells = row.iter().zip(widths).enumerate().map(|(column, (cell, width))| match column < numeric {
            true => format!("{cell:>width$}"),
            false => format!("{cell:<width$}"),
        });
        writeln!(out, "{}", printable(cells.collect::<Vec<_>>().join("  ").trim_end()))?;
    }
    Ok(())
}

//! Tiles to try beside the built-in ones, read from a file.

use vonnx_kernels::{AttentionFamily, AttentionTile, Family, Tile};

#[derive(Default)]
pub struct Tiles {
    pub products: Vec<Tile>,
    pub attentions: Vec<AttentionTile>,
}

/// One tile a line, as [`describe`] or [`describe_attention`] writes it.
pub fn parse(text: &str) -> Result<Tiles, String> {
    let mut tiles = Tiles::default();
    for line in text.lines().filter(|line| !line.trim().is_empty()) {
        let mut words = line.split_whitespace();
        let name = words.next().unwrap_or_default();
        let numbers: Vec<u32> = words.map_while(|word| word.parse().ok().filter(|number| *number <= 4096)).collect();
        match (
            Family::ALL.into_iter().find(|family| family.name() == name),
            AttentionFamily::ALL.into_iter().find(|family| family.name() == name),
            &numbers[..],
        ) {
            (Some(family), _, &[m, n, k, rows, cols, slices, stages, ahead]) => {
                tiles.products.push(Tile { family, m, n, k, part: [rows, cols], slices, stages, ahead });
            }
            (_, Some(family), &[queries, keys, threads, bands, slices]) => {
                tiles.attentions.push(AttentionTile { family, queries, keys, threads, bands, slices, splits: 1 })
            }
            _ => {
                return Err(format!(
                    "{line:?} is neither FAMILY M N K PART_M PART_N SLICES STAGES AHEAD nor FAMILY QUERIES KEYS THREADS BANDS SLICES"
                ));
            }
        }
    }
    Ok(tiles)
}

pub fn describe(&Tile { family, m, n, k, part: [rows, cols], slices, stages, ahead }: &Tile) -> String {
    format!("{} {m} {n} {k} {rows} {cols} {slices} {stages} {ahead}", family.name())
}

pub fn describe_attention(
    &AttentionTile { family, queries, keys, threads, bands, slices, .. }: &AttentionTile,
) -> String {
    format!("{} {queries} {keys} {threads} {bands} {slices}", family.name())
}

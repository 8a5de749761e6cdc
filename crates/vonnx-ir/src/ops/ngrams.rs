//! Counts n-grams of integers.
//!
//! The pool is a trie with a sorted table for each depth, which every position of the input descends at once.

use std::collections::{BTreeMap, BTreeSet};

use super::call::required;
use super::normalization::positive;
use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[operator("TfIdfVectorizer", 1..=1, types, vectorize).limits("no strings")];

struct Pool<'a> {
    /// The n-grams that count, each with its column of the output.
    grams: Vec<(&'a [i64], i64)>,
    columns: i64,
    /// For each column that has one.
    weights: BTreeMap<i64, f32>,
    longest_skip: i64,
    mode: &'static str,
}

impl Pool<'_> {
    fn parse(node: &Node) -> Result<Pool<'_>> {
        let ints = |name: &str| required(node.ints(name)?, name);
        let (tokens, starts, places) = (ints("pool_int64s")?, ints("ngram_counts")?, ints("ngram_indexes")?);
        let lengths = positive(node, "min_gram_length")?..=positive(node, "max_gram_length")?;
        let ends = starts.iter().skip(1).copied().chain([tokens.len() as i64]);
        let mut grams = Vec::new();
        for (length, (&start, end)) in (1..).zip(starts.iter().zip(ends)) {
            let part = tokens.get(start as usize..end as usize).filter(|part| part.len() % length == 0);
            let Some(part) = part else { bail!("its ngram_counts {starts:?} do not fit its pool") };
            grams.extend(part.chunks(length));
        }
        ensure!(grams.len() <= places.len(), "it has {} n-grams, but {} ngram_indexes", grams.len(), places.len());
        ensure!(places.iter().all(|place| (0..1 << 31).contains(place)), "one of its ngram_indexes is out of range");
        let counts = |(gram, _): &(&[i64], i64)| lengths.contains(&(gram.len() as i64));
        let weights = node.floats("weights")?.unwrap_or_default();
        ensure!(weights.is_empty() || weights.len() == places.len(), "its weights and ngram_indexes differ in length");
        let pool = Pool {
            grams: grams.into_iter().zip(places.iter().copied()).filter(counts).collect(),
            columns: places.iter().max().map_or(0, |last| last + 1),
            weights: places.iter().copied().zip(weights.iter().copied()).collect(),
            longest_skip: node.int("max_skip_count", 0)?,
            mode: node.choice("mode", &["TF", "IDF", "TFIDF"])?,
        };
        ensure!((0..1 << 31).contains(&pool.longest_skip), "its max_skip_count is out of range");
        let agree = places.iter().zip(weights).all(|(place, weight)| pool.weights[place] == *weight);
        ensure!(agree, "n-grams that share a column differ in weight");
        Ok(pool)
    }
}

fn types(site: &Site) -> Result<Vec<DType>> {
    site.expect([0], INTEGER).and(Pool::parse(site)).map(|_| vec![DType::F32])
}

fn sorted(values: impl Iterator<Item = i64>) -> Vec<i64> {
    BTreeSet::from_iter(values).into_iter().collect()
}

fn table(b: &Builder, values: &[i64]) -> View {
    b.vector(&values.iter().map(|&value| value.into()).collect::<Vec<_>>())
}

/// Where each query is among the sorted keys, or -1.
fn find(b: &Builder, keys: &[i64], queries: &View) -> Result<View> {
    let keys = table(b, keys);
    let place = b.reshape(&b.search(&keys, &b.flatten(queries)?)?, queries.shape())?;
    b.select(&b.eq(b.take_along(&keys, 0, &place)?, queries)?, b.cast(&place, DType::I64), -1)
}

fn vectorize(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (x, pool) = (b.cast(call.input(0), DType::I64), Pool::parse(call)?);
    ensure!(x.rank() <= 2, "its input has rank {}, but needs at most 2", x.rank());
    let (batch, length) = x.shape().split_at(x.rank().saturating_sub(1));
    let shape = [batch, &[pool.columns.into()]].concat();
    let mut counts = b.full(DType::F32, &shape, 0)?;
    if !pool.grams.is_empty() && !b.equal(x.count(), 0) {
        counts = b.reshape(&count(b, &pool, &b.reshape(&x, &[product(batch), product(length)])?)?, &shape)?;
    }
    if pool.mode == "IDF" {
        counts = b.min(counts, 1)?;
    }
    if pool.mode != "TF" && !pool.weights.is_empty() {
        let (columns, weights): (Vec<i64>, Vec<f64>) =
            pool.weights.iter().map(|(&at, &weight)| (at, f64::from(weight))).unzip();
        let places = find(b, &columns, &b.iota(DType::I64, &pool.columns.into()))?;
        counts = b.mul(counts, b.take_along(&b.numbers(DType::F32, &weights), 0, &places)?)?;
    }
    Ok(vec![counts])
}

/// How often each column's n-grams occur in each row, as one vector.
fn count(b: &Builder, pool: &Pool, rows: &View) -> Result<View> {
    let vocabulary = sorted(pool.grams.iter().flat_map(|(gram, _)| gram.iter().copied()));
    let (tokens, radix, length) = (find(b, &vocabulary, rows)?, vocabulary.len() as i64, &rows.shape()[1]);
    // Rows, distances between an n-gram's tokens, and first positions.
    let shape = [rows.shape()[0].clone(), b.smaller(pool.longest_skip + 1, length), length.clone()];
    let [row, skip, first] = [0, 1, 2].map(|axis| b.cast(&b.coordinate(&shape, axis), DType::I64));
    let mut counts = b.full(DType::F32, &[&shape[0] * pool.columns], 0)?;
    // Each state is a place in the table of the depth before.
    let (mut states, mut prefixes) = (b.full(DType::I64, &shape, 0)?, vec![0; pool.grams.len()]);
    for depth in 0..pool.grams.iter().map(|(gram, _)| gram.len()).max().unwrap_or(0) {
        let place = |keys: &[i64], key: i64| keys.partition_point(|&other| other < key);
        let key =
            |prefix: usize, gram: &[i64]| Some(prefix as i64 * radix + place(&vocabulary, *gram.get(depth)?) as i64);
        let keys = sorted(prefixes.iter().zip(&pool.grams).filter_map(|(&prefix, (gram, _))| key(prefix, gram)));
        let mut columns = vec![-1; keys.len()];
        for (prefix, (gram, column)) in prefixes.iter_mut().zip(&pool.grams) {
            *prefix = key(*prefix, gram).map_or(0, |key| place(&keys, key));
            if gram.len() == depth + 1 {
                columns[*prefix] = *column;
            }
        }

        let position = b.add(&first, b.mul(b.add(&skip, 1)?, depth as i64)?)?;
        let token = b.take_last(&b.expand(&b.unsqueeze(&tokens, 1), &shape)?, &b.expand(&position, &shape)?)?;
        let goes_on = b.and(b.le(0, b.min(&states, &token)?)?, b.lt(&position, length)?)?;
        states = find(b, &keys, &b.select(&goes_on, b.add(b.mul(&states, radix)?, token)?, -1)?)?;
        let column = b.take_along(&table(b, &columns), 0, &states)?;
        let mut is_found = b.le(0, b.min(&states, &column)?)?;
        if depth == 0 {
            is_found = b.and(is_found, b.eq(&skip, 0)?)?;
        }
        let targets = b.flatten(&b.select(&is_found, b.add(b.mul(&row, pool.columns)?, column)?, -1)?)?;
        counts = b.scatter(&counts, &targets, &b.full(DType::F32, targets.shape(), 1)?, Some(Reduction::Sum))?;
    }
    Ok(counts)
}

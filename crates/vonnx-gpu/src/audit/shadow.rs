//! The last writer of each device address, and its readers since.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::clock::Clock;

/// One piece of work.
#[derive(Clone)]
pub struct Stamp {
    pub agent: usize,
    pub time: u64,
    pub name: Arc<str>,
}

impl Stamp {
    pub fn is_in(&self, clock: &Clock) -> bool {
        clock.get(self.agent) >= self.time
    }
}

#[derive(Clone)]
struct History {
    end: u64,
    writer: Option<Stamp>,
    /// The latest of each agent: whatever follows it follows that agent's earlier reads too.
    readers: Vec<Stamp>,
}

/// Disjoint ranges, by their starts.
#[derive(Default)]
pub struct Shadow(BTreeMap<u64, History>);

impl Shadow {
    /// An earlier access that clashes with this one and is not `ordered` before it.
    pub fn conflict(
        &self,
        addresses: &Range<u64>,
        writes: bool,
        ordered: impl Fn(&Stamp) -> bool,
    ) -> Option<(&Stamp, &'static str)> {
        let earlier = self.0.range(..addresses.end).rev().map(|(_, history)| history);
        earlier.take_while(|history| !addresses.is_empty() && history.end > addresses.start).find_map(|history| {
            let writer = history.writer.iter().map(|stamp| (stamp, "write"));
            let readers = history.readers.iter().filter(|_| writes).map(|stamp| (stamp, "read"));
            writer.chain(readers).find(|(stamp, _)| !ordered(stamp))
        })
    }

    pub fn record(&mut self, addresses: &Range<u64>, writes: bool, stamp: &Stamp) {
        if addresses.is_empty() {
            return;
        }
        if writes {
            self.forget(addresses);
            self.0
                .insert(addresses.start, History { end: addresses.end, writer: Some(stamp.clone()), readers: vec![] });
            return;
        }
        self.split(addresses.start);
        self.split(addresses.end);
        let mut start = addresses.start;
        while start < addresses.end {
            let end = self.0.range(start..addresses.end).next().map_or(addresses.end, |(&next, _)| next);
            let history = self.0.entry(start).or_insert(History { end, writer: None, readers: Vec::new() });
            history.readers.retain(|reader| reader.agent != stamp.agent);
            history.readers.push(stamp.clone());
            start = history.end;
        }
    }

    pub fn forget(&mut self, addresses: &Range<u64>) {
        self.split(addresses.start);
        self.split(addresses.end);
        while let Some((&start, _)) = self.0.range(addresses.clone()).next() {
            self.0.remove(&start);
        }
    }

    fn split(&mut self, address: u64) {
        if let Some((_, head)) = self.0.range_mut(..address).next_back().filter(|(_, head)| head.end > address) {
            let tail = head.clone();
            head.end = address;
            self.0.insert(address, tail);
        }
    }
}

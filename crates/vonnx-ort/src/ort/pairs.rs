//! ORT's maps from strings to strings.

use std::ptr::{null, null_mut};

use super::sys::{OrtKeyValuePairs, OrtSessionOptions};
use super::{c_string, slice, text};
use crate::Result;

/// A map that we own.
pub struct Pairs(*mut OrtKeyValuePairs);

impl Pairs {
    pub fn new(entries: &[(&str, String)]) -> Pairs {
        let mut raw = null_mut();
        // SAFETY: ORT makes the map and copies the strings.
        unsafe {
            function!(CreateKeyValuePairs)(&mut raw);
            for (key, value) in entries {
                function!(AddKeyValuePair)(raw, c_string(key).as_ptr(), c_string(value).as_ptr());
            }
        }
        Pairs(raw)
    }

    pub fn as_ptr(&self) -> *const OrtKeyValuePairs {
        self.0
    }
}

impl Drop for Pairs {
    fn drop(&mut self) {
        // SAFETY: the map is ours.
        unsafe { function!(ReleaseKeyValuePairs)(self.0) }
    }
}

impl OrtKeyValuePairs {
    pub fn entries(&self) -> Vec<(String, String)> {
        let (mut keys, mut values, mut count) = (null(), null(), 0);
        // SAFETY: ORT returns two arrays of `count` strings, which live as long as the map.
        unsafe {
            function!(GetKeyValuePairs)(self, &mut keys, &mut values, &mut count);
            slice(keys, count).iter().zip(slice(values, count)).map(|(&key, &value)| (text(key), text(value))).collect()
        }
    }
}

impl OrtSessionOptions {
    pub fn entries(&self) -> Result<Vec<(String, String)>> {
        // SAFETY: ORT returns a new map, which `Pairs` releases.
        unsafe {
            let pairs = Pairs(get!(GetSessionOptionsConfigEntries(self))?);
            Ok((*pairs.0).entries())
        }
    }
}

//! What a model remembers of a sequence.

use wootz::nn::Rotary;
use wootz::{Array, DType, Result, tree, zeros};

use super::Config;

/// Room is added for this many tokens at a time, and only then is the cache copied.
const GROWTH: usize = 256;

/// The keys and values of the tokens so far.
pub struct Cache {
    pub(super) layers: Vec<LayerCache>,
    pub(super) rotary: Rotary,
}

impl Cache {
    /// An empty cache.
    pub fn new(config: &Config, dtype: DType) -> Result<Cache> {
        let empty = zeros(&[config.groups(), 0, config.head_dim()], dtype)?;
        let layer = LayerCache { keys: empty.clone(), values: empty, length: 0 };
        Ok(Cache { layers: vec![layer; config.num_hidden_layers], rotary: config.rotary()? })
    }

    /// The number of tokens so far.
    pub fn len(&self) -> usize {
        self.layers[0].length
    }
}

/// Two arrays of `[groups, room, head_dim]`, so that attention reads each group in one run. The first `length`
/// rows of each are in use.
#[derive(Clone)]
pub(super) struct LayerCache {
    keys: Array,
    values: Array,
    length: usize,
}
tree!(LayerCache { keys, values });

impl LayerCache {
    /// Adds rows, and returns views of all the keys and values.
    pub(super) fn append(&mut self, keys: &Array, values: &Array) -> Result<(Array, Array)> {
        let (start, end) = (self.length, self.length + keys.shape()[1]);
        let append = |stored: &mut Array, rows: &Array| {
            let room = stored.shape()[1];
            if end > room {
                *stored = stored.pad(&[(0, 0), (0, end.next_multiple_of(GROWTH) - room), (0, 0)], 0)?;
            }
            // Assigning drops the only handle to the old array, so the update is done in place.
            *stored = stored.narrow_update(1, start..end, rows)?;
            stored.narrow(1, ..end)
        };
        self.length = end;
        Ok((append(&mut self.keys, keys)?, append(&mut self.values, values)?))
    }
}

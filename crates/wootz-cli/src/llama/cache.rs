//! What a layer remembers of a sequence, and attention over that.

use wootz::{Array, AttentionOptions, DType, Result, scaled_dot_product_attention, tree, zeros};

use super::Config;

/// Where new tokens stand in their sequence.
pub(super) enum Place {
    /// From this position on.
    Known(usize),
    /// Only the device knows, so that one compiled step serves every position that there is room for.
    Computed {
        /// `[1]`.
        position: Array,
        /// `[room]`: whether a position is this one or an earlier one.
        seen: Array,
    },
}

/// Two arrays of `[groups, room, head_dim]`, so that attention reads each group in one run.
#[derive(Clone)]
pub(super) struct Cache {
    keys: Array,
    values: Array,
}
tree!(Cache { keys, values });

impl Cache {
    pub(super) fn empty(config: &Config, dtype: DType) -> Result<Cache> {
        let empty = zeros(&[config.groups(), 0, config.head_dim()], dtype)?;
        Ok(Cache { keys: empty.clone(), values: empty })
    }

    /// The tokens that it can hold.
    pub(super) fn room(&self) -> usize {
        self.keys.shape()[1]
    }

    /// Stores the keys and values of new tokens, and lets their queries attend to all so far. The three and the
    /// result are `[heads, tokens, head_dim]`.
    pub(super) fn attend(&mut self, [queries, keys, values]: &[Array; 3], place: &Place) -> Result<Array> {
        // Assigning drops the only handle to the old array, so the update is done in place.
        let store = |stored: &mut Array, rows: &Array| match place {
            Place::Known(start) => {
                let end = start + rows.shape()[1];
                *stored = stored.narrow_update(1, *start..end, rows)?;
                stored.narrow(1, ..end)
            }
            Place::Computed { position, .. } => {
                *stored = stored.dynamic_slice_update(rows, position, 1)?;
                Ok(stored.clone())
            }
        };
        let options = match place {
            Place::Known(_) => AttentionOptions::causal(),
            Place::Computed { seen, .. } => {
                AttentionOptions { mask: Some(seen.clone()), ..Default::default() }
            }
        };
        let (keys, values) = (store(&mut self.keys, keys)?, store(&mut self.values, values)?);
        let [q, k, v] = [queries, &keys, &values].map(|heads| heads.expand_dims(0)); // a batch of one
        scaled_dot_product_attention(&q?, &k?, &v?, &options)?.squeeze(0)
    }
}

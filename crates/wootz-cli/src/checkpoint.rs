//! A model's folder, as `transformers` or `timm` saves it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use wootz::io::{self, Arrays};

pub const CONFIG: &str = "config.json";
pub const GENERATION_CONFIG: &str = "generation_config.json";
pub const TOKENIZER: &str = "tokenizer.json";
pub const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
pub const CHAT_TEMPLATE: &str = "chat_template.jinja";
pub const SHARD_INDEX: &str = "model.safetensors.index.json";
const WEIGHTS: &str = "model.safetensors";

pub struct Checkpoint {
    pub folder: PathBuf,
}

impl Checkpoint {
    pub fn has(&self, file: &str) -> bool {
        self.folder.join(file).exists()
    }

    /// What `parse` makes of a file's text. Any error names the file.
    pub fn read<T>(&self, file: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
        let path = self.folder.join(file);
        let text = fs::read_to_string(&path).map_err(anyhow::Error::from);
        // Some Windows editors start a file with a byte order mark.
        text.and_then(|text| parse(text.trim_start_matches('\u{feff}'))).context(path.display().to_string())
    }

    pub fn json<T: DeserializeOwned>(&self, file: &str) -> Result<T> {
        self.read(file, |text| Ok(serde_json::from_str(text)?))
    }

    pub fn config<T>(&self, parse: fn(&Value) -> Result<T>) -> Result<T> {
        self.read(CONFIG, |text| parse(&serde_json::from_str(text)?))
    }

    /// The tokens that end an answer.
    pub fn end_tokens(&self) -> Result<Vec<u32>> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "eos_token_id must be a token id or a list of them")]
        enum Ids {
            One(u32),
            Many(Vec<u32>),
        }
        #[derive(Deserialize)]
        struct Ending {
            eos_token_id: Option<Ids>,
        }
        for file in [GENERATION_CONFIG, CONFIG].into_iter().filter(|file| self.has(file)) {
            match self.json::<Ending>(file)?.eos_token_id {
                Some(Ids::One(id)) => return Ok(vec![id]),
                Some(Ids::Many(ids)) => return Ok(ids),
                None => {}
            }
        }
        Ok(Vec::new())
    }

    /// The names of the files that hold the weights.
    pub fn shards(&self) -> Result<BTreeSet<String>> {
        #[derive(Deserialize)]
        struct Index {
            weight_map: BTreeMap<String, String>,
        }
        if self.has(WEIGHTS) || !self.has(SHARD_INDEX) {
            return Ok(BTreeSet::from([WEIGHTS.to_string()]));
        }
        self.read(SHARD_INDEX, |text| {
            let shards: BTreeSet<_> = serde_json::from_str::<Index>(text)?.weight_map.into_values().collect();
            for shard in &shards {
                // The name is used to download as well, so it must not lead out of the folder.
                ensure!(Path::new(shard).file_name() == Some(shard.as_ref()), "{shard:?} is not a file name");
            }
            Ok(shards)
        })
    }

    pub fn weights(&self) -> Result<Arrays> {
        self.converted_weights(Ok)
    }

    /// The weights, of which each file's go through `convert` before the next is read.
    pub fn converted_weights(&self, convert: impl Fn(Arrays) -> wootz::Result<Arrays>) -> Result<Arrays> {
        let mut weights = Arrays::new();
        for shard in self.shards()? {
            weights.extend(convert(io::load(self.folder.join(shard))?.into_arrays()?)?);
        }
        Ok(weights)
    }
}

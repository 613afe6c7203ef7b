//! A model's `config.json`, as `timm` saves it. Whatever it asks for and the model does not do is refused here.

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use crate::picture::Preprocessing;

/// See `imagenet_labels.NOTICE` for where these come from.
const IMAGENET_LABELS: &str = include_str!("imagenet_labels.txt");

#[derive(Deserialize)]
pub struct Config {
    pub architecture: Architecture,
    pub num_classes: usize,
    pub pretrained_cfg: Preprocessing,
    label_names: Option<Vec<String>>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Architecture {
    Resnet18,
    Resnet26,
    Resnet34,
    Resnet50,
    Resnet101,
    Resnet152,
    Resnet200,
}

impl Architecture {
    /// How many blocks each layer has, and whether they are bottlenecks.
    pub fn blocks(self) -> ([usize; 4], bool) {
        match self {
            Architecture::Resnet18 => ([2, 2, 2, 2], false),
            Architecture::Resnet26 => ([2, 2, 2, 2], true),
            Architecture::Resnet34 => ([3, 4, 6, 3], false),
            Architecture::Resnet50 => ([3, 4, 6, 3], true),
            Architecture::Resnet101 => ([3, 4, 23, 3], true),
            Architecture::Resnet152 => ([3, 8, 36, 3], true),
            Architecture::Resnet200 => ([3, 24, 36, 3], true),
        }
    }
}

impl Config {
    pub fn parse(json: &Value) -> Result<Config> {
        // First, as another architecture would otherwise be refused for some field that it lacks.
        let name = json.get("architecture").unwrap_or(&json["architectures"][0]);
        ensure!(
            Architecture::deserialize(name).is_ok(),
            "architecture {name} is not timm's resnet18, 26, 34, 50, 101, 152 or 200"
        );
        let (changes, pool) = (&json["model_args"], &json["global_pool"]);
        ensure!(
            changes.as_object().is_none_or(|all| all.is_empty()),
            "model_args {changes} are not supported"
        );
        ensure!(pool.is_null() || pool == "avg", "global_pool is {pool}, not \"avg\"");

        let config: Config = serde_path_to_error::deserialize(json)?;
        config.pretrained_cfg.check()?;
        let (classes, names) = (config.num_classes, config.label_names.as_ref().map(Vec::len));
        ensure!(classes > 0, "num_classes is 0, so the model has no classifier");
        ensure!(names.is_none_or(|names| names == classes), "label_names must name all {classes} classes");
        Ok(config)
    }

    /// The model's own name for a class, or ImageNet's if it has none and as many classes as ImageNet.
    pub fn label(&self, class: usize) -> &str {
        match &self.label_names {
            Some(names) => &names[class],
            None if self.num_classes == 1000 => IMAGENET_LABELS.lines().nth(class).expect("1000 labels"),
            None => "(unnamed)",
        }
    }
}

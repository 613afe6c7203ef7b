//! A run's model and optimizer, in one file.

use std::fmt::Display;
use std::path::PathBuf;

use crate::io::{self, Arrays, Contents, Format, Metadata};
use crate::nn::load_weights;
use crate::{Array, Error, Path, Result, Tree};

/// A safetensors file with the arrays `model.*` and `optimizer.*`, which are thus always of the same step.
#[derive(Clone, Debug)]
pub struct Checkpoint {
    path: PathBuf,
    facts: Metadata,
}

impl Checkpoint {
    /// It touches no file yet.
    pub fn new(path: impl Into<PathBuf>) -> Checkpoint {
        Checkpoint { path: path.into(), facts: Metadata::new() }
    }

    /// Adds a fact that the arrays' shapes do not show, such as the data set. It is saved as metadata, and a file
    /// that says otherwise is not resumed.
    pub fn about(mut self, name: &str, value: impl Display) -> Checkpoint {
        self.facts.insert(name.to_string(), value.to_string());
        self
    }

    /// Replaces the file once the new one is complete, so a process that dies meanwhile leaves the old one whole.
    pub fn save(&self, model: &impl Tree, optimizer: &impl Tree) -> Result<()> {
        let arrays = Run { model: model.clone(), optimizer: optimizer.clone() }.named_arrays();
        io::save_as(
            &self.path,
            Format::Safetensors,
            Contents::Named(Arrays::from_iter(arrays), self.facts.clone()),
        )
    }

    /// Takes the saved arrays, if there is a file, and says whether there was.
    ///
    /// An array that is missing, left over, or of another shape or dtype is an error, and then nothing changes.
    pub fn resume<M: Tree, O: Tree>(&self, model: &mut M, optimizer: &mut O) -> Result<bool> {
        if !self.path.try_exists().map_err(|error| self.refusal(error))? {
            return Ok(false);
        }
        let Contents::Named(arrays, saved) = io::load_as(&self.path, Format::Safetensors)? else {
            unreachable!("safetensors names its arrays")
        };
        for (name, value) in &self.facts {
            match saved.get(name) {
                Some(saved) if saved == value => {}
                Some(saved) => {
                    return Err(self.refusal(format!("it was saved with {name} {saved}, not {value}")));
                }
                None => return Err(self.refusal(format!("it says nothing about {name}"))),
            }
        }
        let run = Run { model: model.clone(), optimizer: optimizer.clone() };
        let resumed = load_weights(&run, arrays).map_err(|error| match error {
            Error::Invalid { reason, .. } => self.refusal(reason),
            other => other,
        })?;
        for ((name, needed), found) in run.named_arrays().iter().zip(resumed.arrays()) {
            let (found, needed) = (found.dtype(), needed.dtype());
            if found != needed {
                return Err(self.refusal(format!("{name:?} is {found}, but the model needs {needed}")));
            }
        }
        (*model, *optimizer) = (resumed.model, resumed.optimizer);
        Ok(true)
    }

    fn refusal(&self, reason: impl Display) -> Error {
        Error::File { path: self.path.display().to_string(), reason: format!("cannot resume: {reason}") }
    }
}

#[derive(Clone)]
struct Run<M, O> {
    model: M,
    optimizer: O,
}

impl<M: Tree, O: Tree> Tree for Run<M, O> {
    fn visit(&mut self, at: &Path, visit: &mut dyn FnMut(&Path, &mut Array)) {
        self.model.visit(&at.join(&"model"), visit);
        self.optimizer.visit(&at.join(&"optimizer"), visit);
    }
}

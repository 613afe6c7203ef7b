//! Finding a model: in a folder, in the Hugging Face cache, or on the hub.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClientSync, HFError};
use indicatif::{ProgressBar, ProgressStyle};

use crate::checkpoint::{CONFIG, Checkpoint, SHARD_INDEX};

/// What a subcommand needs of a model, beside its config and its weights.
pub struct Needs {
    /// Refuses a model that cannot run, from its config alone.
    pub check: fn(&Checkpoint) -> Result<()>,
    /// Fetched in this order, if the model has them. Every model is expected to have the last.
    pub files: &'static [&'static str],
}

/// The folder called `model`, or else the hub's model of that name. One that is cached needs no network.
pub fn find(model: &str, needs: &Needs) -> Result<Checkpoint> {
    if Path::new(model).is_dir() {
        return Ok(Checkpoint { folder: model.into() });
    }
    let is_word = |word: &str| {
        word.starts_with(char::is_alphanumeric)
            && word.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c))
    };
    match model.split_once('/') {
        Some((owner, name)) if is_word(owner) && is_word(name) => fetch(owner, name, needs)
            .with_context(|| format!("{model} (taken as a hub name, as no folder has it)")),
        _ => bail!("{model:?} is neither a folder nor a hub name of the form OWNER/NAME"),
    }
}

fn fetch(owner: &str, name: &str, needs: &Needs) -> Result<Checkpoint> {
    let repository = HFClientSync::new()?.model(owner, name);
    let beside = |config: PathBuf| Checkpoint { folder: config.with_file_name("") };
    let cached = repository.download_file().filename(CONFIG).local_files_only(true).send().map(beside);
    if let Some(checkpoint) = cached.ok().filter(|checkpoint| is_complete(checkpoint, needs)) {
        return Ok(checkpoint);
    }

    let checkpoint = beside(repository.download_file().filename(CONFIG).send()?);
    (needs.check)(&checkpoint)?; // before the weights are fetched
    // The cache names the folder after its commit. Asking for that keeps all the files of one version.
    let commit = checkpoint.folder.file_name().context("the cache has no folder for it")?.to_string_lossy();
    let download = |file: &str| {
        repository.download_file().filename(file).revision(&*commit).progress(Bar::new(file)).send()
    };
    for &file in [SHARD_INDEX].iter().chain(needs.files) {
        match download(file) {
            Ok(_) | Err(HFError::EntryNotFound { .. }) => {}
            Err(error) => return Err(error).context(file),
        }
    }
    for shard in checkpoint.shards()? {
        download(&shard).context(shard)?;
    }
    Ok(checkpoint)
}

/// With the last file and the weights, a download is known to have finished.
fn is_complete(checkpoint: &Checkpoint, needs: &Needs) -> bool {
    needs.files.last().is_none_or(|file| checkpoint.has(file))
        && checkpoint.shards().is_ok_and(|all| all.iter().all(|file| checkpoint.has(file)))
}

/// One file's progress, drawn on stderr if that is a terminal.
struct Bar(ProgressBar);

impl Bar {
    fn new(file: &str) -> Bar {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec}");
        Bar(ProgressBar::no_length()
            .with_style(style.expect("a valid template"))
            .with_message(file.to_owned()))
    }
}

impl ProgressHandler for Bar {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else { return };
        match event {
            DownloadEvent::Start { total_bytes, .. } => self.0.set_length(*total_bytes),
            DownloadEvent::Progress { files } => {
                files.iter().for_each(|file| self.0.set_position(file.bytes_completed));
            }
            DownloadEvent::AggregateProgress { bytes_completed, .. } => self.0.set_position(*bytes_completed),
            DownloadEvent::Complete => self.0.finish_and_clear(),
        }
    }
}

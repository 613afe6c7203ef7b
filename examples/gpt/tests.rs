//! Whole runs of a tiny model.

use std::fs;
use std::path::Path;

use super::*;

const LINE: &str = "the quick brown fox jumps över the lazy dog\n";

/// What a run on `text` prints, or its error. Its checkpoint is `name` in `folder`.
fn run(folder: &Path, name: &str, text: &str, more: &str) -> Result<String, String> {
    let (file, checkpoint) = (folder.join("text"), folder.join(name));
    fs::write(&file, text).unwrap();
    let paths = ["gpt", file.to_str().unwrap(), "--checkpoint", checkpoint.to_str().unwrap()];
    let tiny = "--layers 1 --width 32 --context 16 --batch 8 --steps 200 --learning-rate 0.02 --sample 60";
    let options =
        Options::parse_from(paths.into_iter().chain(tiny.split(' ')).chain(more.split_whitespace()));
    let mut out = Vec::new();
    train(&options, &mut out).map_err(|error| error.to_string())?;
    Ok(String::from_utf8(out).unwrap())
}

#[test]
fn it_learns_a_line_and_resumes_with_the_same_bits() {
    let (folder, text) = (tempfile::tempdir().unwrap(), LINE.repeat(20));
    let folder = folder.path();
    let unbroken = run(folder, "unbroken", &text, "").unwrap();
    assert!(unbroken.contains("fox jumps över"), "{unbroken}");
    run(folder, "broken", &text, "--pause-at 70 --save-every 50").unwrap();
    assert_eq!(run(folder, "broken", &text, "").unwrap(), format!("resuming after step 70\n{unbroken}"));
    assert!(fs::read(folder.join("broken")).unwrap() == fs::read(folder.join("unbroken")).unwrap());
}

#[test]
fn the_checkpoint_of_another_run_is_refused_and_kept() {
    let (folder, text) = (tempfile::tempdir().unwrap(), LINE.repeat(20));
    let folder = folder.path();
    run(folder, "run", &text, "--pause-at 1").unwrap();
    let saved = fs::read(folder.join("run")).unwrap();
    for (text, more, words) in [
        (&LINE.repeat(21)[..], "", "saved with text"),
        (&text, "--heads 2", "saved with heads 4, not 2"),
        (&text, "--heads 5", "does not make 5 heads"),
        (LINE, "", "has 44 characters"),
    ] {
        let error = run(folder, "run", text, more).unwrap_err();
        assert!(error.contains(words), "{error}");
        assert!(fs::read(folder.join("run")).unwrap() == saved);
    }
}

//! `wootz generate`: from a prompt to a stream of text.

use std::io::{Write, stderr, stdout};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use tokenizers::{EncodeOptions, Override};
use wootz::io::{self, Arrays, Format};
use wootz::{Device, Quantization, quantization, random, stack};

use crate::answer::Answer;
use crate::chat::ChatTemplate;
use crate::checkpoint::{CHAT_TEMPLATE, Checkpoint, GENERATION_CONFIG, TOKENIZER, TOKENIZER_CONFIG};
use crate::compute::Compute;
use crate::hub::{self, Needs};
use crate::llama::{Config, Formats, Llama, Sequence, packed};
use crate::sample::Sampler;
use crate::spell::Speller;

const NEEDS: Needs = Needs {
    check: |checkpoint| checkpoint.config(Config::parse).map(drop),
    files: &[GENERATION_CONFIG, TOKENIZER_CONFIG, CHAT_TEMPLATE, TOKENIZER],
};

#[derive(clap::Args)]
pub struct Options {
    /// What to say to the model
    #[arg(required_unless_present = "tokens")]
    prompt: Option<String>,
    /// A folder, or the name of a Llama-family model on the Hugging Face hub
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: String,
    /// A system message to put before the prompt
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,
    /// Continue the prompt as it is, without the model's chat template
    #[arg(long, conflicts_with = "system")]
    raw: bool,
    /// Stop after this many tokens
    #[arg(long, value_name = "N", default_value = "512")]
    max_tokens: NonZeroUsize,
    /// Quantise the weights to 1, 2, 3, 4, 5, 6 or 8 bits as they are loaded
    #[arg(long, value_name = "N", value_parser = affine)]
    bits: Option<Quantization>,
    #[command(flatten)]
    compute: Compute,
    #[command(flatten)]
    sampler: Sampler,
    /// Take token ids in place of a prompt, and print ids; needs no tokenizer
    #[arg(long, value_name = "ID,..", value_delimiter = ',', conflicts_with_all = ["prompt", "system", "raw"],
        help_heading = "Checking")]
    tokens: Vec<u32>,
    /// Save the logits as npy: a float32 row for each token that was chosen
    #[arg(long, value_name = "FILE", help_heading = "Checking")]
    save_logits: Option<PathBuf>,
    /// Go on past the tokens that end an answer
    #[arg(long, help_heading = "Checking")]
    ignore_eos: bool,
    /// Draw dense weights at random, to time a model of which the folder has only the config.json
    #[arg(long, conflicts_with = "bits", help_heading = "Checking")]
    random_weights: bool,
}

pub fn run(options: &Options) -> Result<()> {
    options.compute.choose_device()?;
    let checkpoint = hub::find(&options.model, &NEEDS)?;
    let mut config = checkpoint.config(Config::parse)?;
    let end_tokens = if options.ignore_eos { Vec::new() } else { checkpoint.end_tokens()? };
    let (prompt, mut speller) = match &options.prompt {
        Some(text) => encode(text, options, &checkpoint)?,
        None => (options.tokens.clone(), Speller::ids()),
    };
    let most = room_after(&prompt, &config)?.min(options.max_tokens.get());

    options.sampler.seed.map(random::seed).transpose()?;
    let llama = load(&checkpoint, &mut config, options)?;
    let (sequence, keeps_logits) = (Sequence::new(&llama, &config)?, options.save_logits.is_some());

    let start = Instant::now();
    let mut answer = Answer::start(sequence, &prompt, &options.sampler, most, keeps_logits)?;
    let (prompt_time, mut chosen, mut has_ended) = (start.elapsed(), 0, false);
    while !has_ended && let Some(token) = answer.next()? {
        (chosen, has_ended) = (chosen + 1, end_tokens.contains(&token));
        if !has_ended {
            write!(stdout(), "{}", speller.spell(token))?;
            stdout().flush()?;
        }
    }
    let decode_time = start.elapsed() - prompt_time;
    writeln!(stdout())?;

    if !has_ended {
        let limit = if most == options.max_tokens.get() { "--max-tokens" } else { config.context().1 };
        writeln!(stderr(), "stopped at the limit set by {limit}")?;
    }
    // The first token comes from reading the prompt.
    let (reading, decoding) = (rate(prompt.len(), prompt_time), rate(chosen - 1, decode_time));
    writeln!(stderr(), "prompt: {reading}; decode: {decoding}; {} on {}", llama.dtype(), Device::current())?;
    if let (Some(path), Some(logits)) = (&options.save_logits, &answer.logits) {
        io::save_as(path, Format::Npy, stack(&logits[..chosen], 0)?)?;
    }
    Ok(())
}

fn load(checkpoint: &Checkpoint, config: &mut Config, options: &Options) -> Result<Llama> {
    let dtype = options.compute.dtype;
    let llama = match options.bits {
        _ if options.random_weights => Llama::random(config, dtype),
        Some(format) => {
            let weights = quantized_weights(checkpoint, config, format)?;
            Llama::load(config, weights, dtype)
        }
        None => Llama::load(config, checkpoint.weights()?, dtype),
    };
    llama.context(options.model.clone())
}

fn affine(bits: &str) -> Result<Quantization> {
    Ok(quantization("affine", None, Some(bits.parse()?))?)
}

/// The checkpoint's weights in `format`, which is noted in `config`.
fn quantized_weights(checkpoint: &Checkpoint, config: &mut Config, format: Quantization) -> Result<Arrays> {
    ensure!(config.formats.is_none(), "this model is quantised already, so --bits does not apply");
    config.formats = Some(Formats::all(format));
    let weights = checkpoint.converted_weights(|shard| packed(shard, format))?;
    let any_packed = weights.keys().any(|name| name.ends_with(".scales"));
    ensure!(
        any_packed,
        "--bits needs matrices whose rows are multiples of {}, and this model has none",
        format.group_size
    );
    Ok(weights)
}

/// The prompt's tokens, and a speller for the text that follows them.
fn encode(text: &str, options: &Options, checkpoint: &Checkpoint) -> Result<(Vec<u32>, Speller)> {
    let tokenizer = checkpoint.read(TOKENIZER, |json| tokenizers::from_str(json).map_err(|e| anyhow!(e)))?;
    let template = if options.raw { None } else { ChatTemplate::of(checkpoint)? };
    let text = match (&template, options.system.as_deref()) {
        (Some(template), system) => template.render(system, text)?,
        (None, None) => text.to_string(),
        (None, Some(_)) => bail!("--system needs a chat template, and this model has none"),
    };
    // A template writes the special tokens itself.
    let mut settings = EncodeOptions::default().with_add_special_tokens(template.is_none());
    (settings.padding, settings.truncation) = (Override::Off, Override::Off);
    let tokens = tokenizer.encode(text.as_str(), &settings).wait().map_err(|e| anyhow!(e))?[0].ids().to_vec();
    // Some tokenizers drop the space that starts a text, which is right for an answer but not for a sequel.
    let before = if template.is_none() { tokens.clone() } else { Vec::new() };
    Ok((tokens, Speller::text(tokenizer, before)))
}

/// How many tokens the model can add to the prompt.
fn room_after(prompt: &[u32], config: &Config) -> Result<usize> {
    let (length, (most, limit), vocabulary) = (prompt.len(), config.context(), config.vocab_size);
    ensure!(length > 0, "the prompt has no tokens");
    ensure!(length <= most, "the prompt has {length} tokens, more than the model's {limit} of {most}");
    if let Some(token) = prompt.iter().find(|&&token| token as usize >= vocabulary) {
        bail!("token {token} is outside the model's vocabulary of {vocabulary}");
    }
    Ok(most - length + 1) // the last token is chosen, but never read
}

fn rate(tokens: usize, time: Duration) -> String {
    match tokens {
        0 => "no tokens".to_string(),
        _ => format!("{tokens} tokens, {:.1} tokens/s", tokens as f64 / time.as_secs_f64()),
    }
}

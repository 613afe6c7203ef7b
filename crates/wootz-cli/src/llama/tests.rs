use serde_json::json;
use wootz::{explain, scalar};

use super::sequence::PROMPT_CHUNK;
use super::*;

const LAYERS: usize = 3;

fn tiny() -> Result<(Llama, Config)> {
    let config = Config::parse(&json!({
        "model_type": "llama", "vocab_size": 50, "hidden_size": 24, "intermediate_size": 40,
        "num_hidden_layers": LAYERS, "num_attention_heads": 6, "num_key_value_heads": 2,
        "max_position_embeddings": 1000,
    }))
    .unwrap();
    Ok((Llama::random(&config, None)?, config))
}

#[test]
fn a_prompt_in_chunks_gives_the_logits_of_one_token_at_a_time() -> Result<()> {
    let tokens: Vec<u32> = (0..PROMPT_CHUNK as u32 + 9).map(|i| i * i % 47).collect();
    let (llama, config) = tiny()?;
    let together = Sequence::new(&llama, &config)?.extend(&tokens)?;

    let (mut sequence, mut apart) = (Sequence::new(&llama, &config)?, together.zeros_like()?);
    for token in tokens {
        apart = sequence.push(&scalar(token)?)?;
        apart.eval()?;
    }
    assert!(together.allclose(&apart, 0.0, 1e-5, false)?.item::<bool>()?, "{together} {apart}");
    Ok(())
}

#[test]
fn decoding_fuses_and_never_copies_the_cache() -> Result<()> {
    let (llama, config) = tiny()?;
    let mut sequence = Sequence::new(&llama, &config)?;
    let token = sequence.extend(&[1, 2, 3])?.argmax(0)?;
    token.eval()?;
    let report = explain(&sequence.push(&token)?)?;
    let updates = report.kernels.iter().filter(|kernel| kernel.kind == "scatter" && kernel.in_place);
    assert_eq!(updates.count(), 2 * LAYERS, "{report}");
    assert!(report.kernels.len() <= 11 * LAYERS + 6, "{report}");
    Ok(())
}

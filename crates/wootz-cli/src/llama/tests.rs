use serde_json::json;
use wootz::explain;

use super::*;

const LAYERS: usize = 3;

fn tiny(longest: usize) -> Result<(Llama, impl Fn() -> Result<Cache>)> {
    let config = Config::parse(&json!({
        "model_type": "llama", "vocab_size": 50, "hidden_size": 24, "intermediate_size": 40,
        "num_hidden_layers": LAYERS, "num_attention_heads": 6, "num_key_value_heads": 2,
        "max_position_embeddings": longest,
    }))
    .unwrap();
    let llama = Llama::new(&config, false)?;
    eval(&llama)?;
    Ok((llama, move || Cache::new(&config, DType::F32)))
}

#[test]
fn a_prompt_in_chunks_gives_the_logits_of_one_token_at_a_time() -> Result<()> {
    let tokens: Vec<u32> = (0..PROMPT_CHUNK as u32 + 9).map(|i| i * i % 47).collect();
    let (llama, new_cache) = tiny(tokens.len())?;
    let together = llama.forward(&tokens, &mut new_cache()?)?;

    let (mut cache, mut apart) = (new_cache()?, together.zeros_like()?);
    for token in tokens {
        apart = llama.forward(&[token], &mut cache)?;
        apart.eval()?;
    }
    assert!(together.allclose(&apart, 0.0, 1e-5, false)?.item::<bool>()?, "{together} {apart}");
    Ok(())
}

#[test]
fn decoding_fuses_and_never_copies_the_cache() -> Result<()> {
    let (llama, new_cache) = tiny(8)?;
    let mut cache = new_cache()?;
    llama.forward(&[1, 2, 3], &mut cache)?.eval()?;
    let report = explain(&llama.forward(&[4], &mut cache)?)?;
    assert_eq!(report.kernels.iter().filter(|kernel| kernel.in_place).count(), 2 * LAYERS, "{report}");
    assert!(report.kernels.len() <= 14 * LAYERS + 5, "{report}");
    Ok(())
}

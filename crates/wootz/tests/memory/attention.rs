//! Attention stores no scores.

use wootz::*;

use crate::alone;

#[test]
fn the_memory_of_attention_and_its_gradient_is_linear_in_the_length() -> Result<()> {
    let _alone = alone();
    let peak_after = |tokens: usize| {
        Device::current().reset_peak_memory()?;
        let loss = |x: &Array| scaled_dot_product_attention(x, x, x, &AttentionOptions::causal())?.sum(..);
        grad(loss)(&ones(&[1, 1, tokens, 16], DType::F32)?)?.eval()?;
        Ok::<_, Error>(Device::current().memory_usage()?.peak)
    };
    // Four times the length has sixteen times the scores.
    let (short, long) = (peak_after(2048)?, peak_after(8192)?);
    assert!(long < 5 * short, "{short} bytes, and then {long}");
    Ok(())
}

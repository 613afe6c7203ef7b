//! Turning tokens into text, one at a time.

use tokenizers::{DecodeOptions, DecodeStream, Tokenizer};

pub enum Speller {
    Text { tokenizer: Tokenizer, stream: DecodeStream },
    Ids { separator: &'static str },
}

impl Speller {
    /// Spells the text that follows the tokens `before`.
    pub fn text(tokenizer: Tokenizer, before: Vec<u32>) -> Speller {
        Speller::Text { stream: tokenizer.decode_stream(before, DecodeOptions::default()), tokenizer }
    }

    /// Spells the ids themselves, with commas between them.
    pub fn ids() -> Speller {
        Speller::Ids { separator: "" }
    }

    /// What `token` adds to the text. That is nothing while a character is incomplete.
    pub fn spell(&mut self, token: u32) -> String {
        match self {
            Speller::Ids { separator } => format!("{}{token}", std::mem::replace(separator, ",")),
            Speller::Text { tokenizer, stream } => match stream.step(&[token]) {
                Ok(text) => text.unwrap_or_default(),
                // A stray byte has changed how the bytes before it decode, and those are printed already.
                Err(_) => {
                    *stream = tokenizer.decode_stream(Vec::new(), DecodeOptions::default());
                    format!("\u{fffd}{}", stream.step(&[token]).ok().flatten().unwrap_or_default())
                }
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Map, json};

    use super::*;

    #[test]
    fn a_stray_byte_does_not_end_the_text() {
        let mut vocab: Map<_, _> = (0..256).map(|byte| (format!("<0x{byte:02X}>"), byte.into())).collect();
        vocab.insert("z".into(), 256.into());
        let model = json!({"type": "BPE", "vocab": vocab, "merges": [], "byte_fallback": true});
        let json = json!({"version": "1.0", "model": model, "decoder": {"type": "ByteFallback"}});
        let mut speller = Speller::text(tokenizers::from_str(&json.to_string()).unwrap(), Vec::new());
        let pieces = [0xc3, 0xa9, 0xff, 256, 0xc3, 0xa9].map(|token| speller.spell(token));
        assert_eq!(pieces, ["", "é", "", "\u{fffd}z", "", "é"]);
    }
}

// As short_keys.wgsl, for 64-bit integers. args.sign_bit is that of the high word.

alias Key = vec2<u32>;

fn key_of(bits: vec2<u32>) -> Key { return vec2(bits.x, bits.y ^ args.sign_bit); }
fn key_word(key: Key, word: u32) -> u32 { return select(key.y, key.x, word == 0u); }
fn key_is_less(a: Key, b: Key) -> bool { return select(a.y < b.y, a.x < b.x, a.y == b.y); }

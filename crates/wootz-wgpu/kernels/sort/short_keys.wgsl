// Keys for elements of up to 32 bits: unsigned integers that are in the order of the elements.
// Requires: args.sign_bit, which is 0 for an unsigned dtype, and args.infinity_bits, which is 0 for an integer one.

alias Key = u32;

// Both zeros get one key, and all NaNs the one after infinity's.
fn key_of(bits: u32) -> Key {
  let magnitude = bits & ~args.sign_bit;
  let number = select(args.sign_bit - magnitude, args.sign_bit + magnitude, magnitude == bits);
  let real = select(number, args.sign_bit + args.infinity_bits + 1u, magnitude > args.infinity_bits);
  return select(real, bits ^ args.sign_bit, args.infinity_bits == 0u);
}

fn key_word(key: Key, word: u32) -> u32 { return key; }
fn key_is_less(a: Key, b: Key) -> bool { return a < b; }

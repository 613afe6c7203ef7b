// As long_plain.wgsl, for an adapter that has 64-bit integers.

fn long_joined(x: Long) -> u64 { return u64(x.x) | (u64(x.y) << 32u); }
fn long_split(x: u64) -> Long { return Long(u32(x), u32(x >> 32u)); }

fn long_product(x: u32, y: u32) -> Long { return long_split(u64(x) * u64(y)); }
fn long_quotient(x: Long, y: Long) -> Long { return long_split(long_joined(x) / long_joined(y)); }

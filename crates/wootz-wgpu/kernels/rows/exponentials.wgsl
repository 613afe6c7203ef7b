// Summarises a row as its maximum and Σ exp(x - maximum), in one pass and one fold.
// Numerics: the maximum is NaN if an element is. Unless the maximum is finite, the sum means nothing.

alias Total = vec2<f32>;

// What to subtract before `exp`. While all elements are -∞ their sum stays zero.
fn base_of(maximum: f32) -> f32 { return select(0.0, maximum, is_finite(maximum)); }

fn greater_or_nan(a: f32, b: f32) -> f32 { return select(max(a, b), not_a_number(), is_nan(a) | is_nan(b)); }

fn combine(a: Total, b: Total) -> Total {
  let maximum = greater_or_nan(a.x, b.x);
  let base = base_of(maximum);
  return Total(maximum, kept(a.y * exp(a.x - base)) + kept(b.y * exp(b.x - base)));
}

fn summarise(thread: u32) -> Total {
  var total = Total(minus_infinity(), 0.0);
  for (var chunk = 0u; chunk < chunks(); chunk++) {
    hold(chunk);
    // `max` may drop a NaN, but no number's bits have as large a magnitude.
    var highest = vec4(minus_infinity());
    var largest = vec4(0u);
    for (var i = 0u; i < HELD; i++) {
      held[i] = padded(held[i], minus_infinity(), chunk, i);
      highest = max(highest, held[i]);
      largest = max(largest, bitcast<vec4<u32>>(held[i]) & vec4(0x7fffffffu));
    }
    let has_nan = any(largest > vec4(0x7f800000u));
    let maximum = select(max(max(highest.x, highest.y), max(highest.z, highest.w)), not_a_number(), has_nan);
    var sums = vec4(0.0);
    for (var i = 0u; i < HELD; i++) { sums += exp(held[i] - base_of(maximum)); }
    let own = Total(maximum, sum_of(sums));
    total = select(combine(total, own), own, IS_ONE_CHUNK);
  }
  return team_fold(total, thread);
}

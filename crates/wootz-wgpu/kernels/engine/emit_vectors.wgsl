// Evaluates a formula at four neighbouring positions together. See `bind_emit`.

fn emit(position: u32, step: u32, count: u32, sums: vec4<f32>) { evaluate(position, sums); }

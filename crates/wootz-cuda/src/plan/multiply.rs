//! The `wgmma` instruction as CUDA C++. It names every register of its sums, so each width needs its own text.

use wootz_kernel::DType;

use super::render::type_name;

/// Defines a struct `name` with an `issue` for each width: of a left operand in shared memory for `from_shared`, and of
/// one in registers for `from_registers`.
pub fn render_multiply(name: &str, dtype: DType, from_shared: &[usize], from_registers: &[usize]) -> String {
    let shared = from_shared.iter().map(|&width| render_issue(dtype, width, false));
    let methods: String =
        shared.chain(from_registers.iter().map(|&width| render_issue(dtype, width, true))).collect();
    format!("struct {name} {{\n{methods}}};\n")
}

fn render_issue(dtype: DType, width: usize, is_in_registers: bool) -> String {
    let (element, count) = (type_name(dtype), width / 2);
    let list = |item: fn(usize) -> String| (0..count).map(item).collect::<Vec<_>>().join(",");
    let (registers, sums) = (list(|i| format!("%{i}")), list(|i| format!("\"+f\"(d[{i}])")));
    let [accumulate, b, transpose_a, transpose_b, a, a1, a2, a3] = std::array::from_fn(|i| count + i);
    // Only what lies in shared memory can be transposed.
    let (a_type, a_inputs, operands) = if is_in_registers {
        let operands = format!("{{%{a},%{a1},%{a2},%{a3}}}, %{b}, p, 1, 1, %{transpose_b}");
        ("uint4", r#""r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w)"#, operands)
    } else {
        ("u64", r#""l"(a)"#, format!("%{a}, %{b}, p, 1, 1, %{transpose_a}, %{transpose_b}"))
    };
    format!(
        r#"  template <int TRANSPOSE_A, int TRANSPOSE_B>
  static __forceinline__ void issue(float (&d)[{count}], {a_type} a, u64 b, bool accumulate) {{
    asm volatile("{{ .reg .pred p; setp.ne.u32 p, %{accumulate}, 0;"
                 "  wgmma.mma_async.sync.aligned.m64n{width}k16.f32.{element}.{element} {{{registers}}}, {operands}; }}"
                 : {sums}
                 : "r"(u32(accumulate)), "l"(b), "n"(TRANSPOSE_A), "n"(TRANSPOSE_B), {a_inputs});
  }}
"#
    )
}

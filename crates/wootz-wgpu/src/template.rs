//! The two things that WGSL lacks and that kernels cannot do without: a file used twice, and a loop that is surely unrolled.

const UNROLL: &str = "/*unroll*/ for (var ";

/// `text`, in which every name that starts with `x_` or `X_` starts with `name` instead, in the same case.
pub fn instantiate(text: &str, name: &str) -> String {
    let rename = |word: &str| match word.split_at_checked(2) {
        Some(("x_", rest)) => format!("{name}_{rest}"),
        Some(("X_", rest)) => format!("{}_{rest}", name.to_uppercase()),
        _ => word.to_owned(),
    };
    text.split_inclusive(|letter: char| !letter.is_alphanumeric() && letter != '_').map(rename).collect()
}

/// Writes out each `/*unroll*/ for (var i = 0u; i < N; i++) {..}`, where `N` is a literal or a
/// [`constant`](crate::shader::Shader::constant).
///
/// An array stays in registers only if all its indices are constants, and drivers unroll as they please. A body that
/// says `$i` has the digits pasted there instead, and no scope of its own, so it can declare numbered variables.
pub fn unroll(mut source: String) -> String {
    // The last loop has no other inside it.
    while let Some(start) = source.rfind(UNROLL) {
        let (end, turns) = written_out(&source, start).expect("an unrolled loop has the documented form");
        source.replace_range(start..end, &turns);
    }
    source
}

/// The end of the loop at `start`, and what replaces it.
fn written_out(source: &str, start: usize) -> Option<(usize, String)> {
    let (counter, rest) = source[start + UNROLL.len()..].split_once(" = 0u; ")?;
    let bound = rest.split_once(" < ")?.1.split_once(';')?.0;
    let literal = source.split_once(&format!("const {bound} = ")).map_or(bound, |(_, value)| value);
    let count: usize = literal.split_once('u')?.0.parse().ok()?;

    let open = start + source[start..].find('{')?;
    let mut depth = 0;
    let closes = |letter| {
        depth += i32::from(letter == '{') - i32::from(letter == '}');
        depth == 0
    };
    let close = open + source[open..].find(closes)?;
    let body = &source[open + 1..close];
    let pasted = format!("${counter}");
    let turn = |turn: usize| match body.contains(&pasted) {
        true => body.replace(&pasted, &turn.to_string()),
        false => format!("{{ let {counter} = {turn}u;{body}}} "),
    };
    Some((close + 1, (0..count).map(turn).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_prefixes_are_renamed() {
        assert_eq!(instantiate("args.x_k + X_RUN * max_x_k(v.x)", "b"), "args.b_k + B_RUN * max_x_k(v.x)");
    }

    #[test]
    fn a_pasted_counter_numbers_variables() {
        let source = "/*unroll*/ for (var i = 0u; i < 2u; i++) { let v$i = $i;}";
        assert_eq!(unroll(source.to_owned()), " let v0 = 0; let v1 = 1;");
    }

    #[test]
    fn nested_loops_are_written_out() {
        let inner = "/*unroll*/ for (var j = 0u; j < 1u; j++) { f(i, j); }";
        let source = format!("const N = 2u; /*unroll*/ for (var i = 0u; i < N; i++) {{ {inner} }}end");
        let turn = |i| format!("{{ let i = {i}u; {{ let j = 0u; f(i, j); }}  }} ");
        assert_eq!(unroll(source), format!("const N = 2u; {}{}end", turn(0), turn(1)));
    }
}

"""For each public name, a function from a `Draw` to arguments: MLX's positional ones, then maybe a dict of keywords."""

from . import elementwise, indexing, layers, members, products, quantized, random, reductions, shapes

FUNCTIONS = {
    name: draw
    for module in (elementwise, indexing, layers, products, quantized, random, reductions, shapes)
    for names, draw in module.TABLE.items()
    for name in names.split()
}

# Other names for those functions.
SAME_AS = {
    **{f"a{name}": f"arc{name}" for name in ["cos", "cosh", "sin", "sinh", "tan", "tan2", "tanh"]},
    **{f"bitwise_{name}": name for name in ["left_shift", "right_shift"]},
    "concat": "concatenate",
    "conjugate": "conj",
    "cumulative_prod": "cumprod",
    "cumulative_sum": "cumsum",
    "empty": "zeros",
    "empty_like": "zeros_like",
    "matrix_norm": "linalg.norm",
    "permute_dims": "transpose",
    "pow": "power",
    **members.SAME_AS,
}

ARGUMENTS = FUNCTIONS | {name: FUNCTIONS[op] for name, op in SAME_AS.items() if op in FUNCTIONS} | members.TABLE

# For an op that leaves part of its result open, the part that is promised.
SUMMARIES = products.SUMMARIES | reductions.SUMMARIES | random.SUMMARIES

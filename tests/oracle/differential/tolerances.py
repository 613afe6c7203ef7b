"""How far a result may lie from MLX's, on any device, in ulps of its dtype (`outcomes.EPSILON`).

Drawn numbers are small multiples of a quarter. Their sums and products are exact in float32 in any order, so an op
that only moves, compares, adds or multiplies them must match exactly, whatever the device. In half types,
where wootz rounds once and MLX after each step, no op gets more than `outcomes.MOST_ULPS_IN_HALVES`.
"""

TOLERANCES = [
    (
        4,
        "One function from a maths library, where each side may be 2 ulps off, or a quotient.",
        """abs arccos arccosh arcsin arcsinh arctan arctanh arctan2 cos cosh degrees erf erfinv exp expm1 log log10
        log1p log2 radians reciprocal rsqrt sigmoid sign sin sinh sqrt tan tanh divide floor_divide linspace round
        random.normal random.laplace random.gumbel bartlett blackman hamming hanning""",
    ),
    (
        8,
        "A few such steps in a row, or a product of many factors, whose order is the back end's choice.",
        """logaddexp mean var std logsumexp softmax prod cumprod addmm fast.rms_norm fast.layer_norm
        fast.cross_entropy linalg.norm random.truncated_normal ArrayAt.divide ArrayAt.multiply median
        hadamard_transform""",
    ),
    (
        32,
        "Long sums of inexact terms, or an angle or exponent near 10, which magnifies its own rounding.",
        "power logcumsumexp fast.scaled_dot_product_attention fast.rope linalg.qr random.multivariate_normal",
    ),
]
ULPS = {name: ulps for ulps, _, names in TOLERANCES for name in names.split()}

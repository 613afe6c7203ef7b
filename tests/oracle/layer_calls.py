"""Valid calls of everything in `nn`, as source text. `normal(*shape)` is a random array."""

import re


def table(text):
    return re.split("; |\n", text.strip())


# A layer, and after the colon its arguments.
LAYERS = table("""
Identity(1, a=2): normal(3); Linear(5, 3): normal(2, 4, 5); Linear(5, 3, bias=False): normal(5)
Bilinear(2, 3, 4): normal(5, 6, 2), normal(5, 6, 3); Bilinear(2, 3, 4, False): normal(2), normal(3)
Embedding(6, 3): mx.array([[1, 5], [1, 0]]); Sequential(nn.Linear(3, 4), mx.tanh, nn.Dropout()): normal(5, 3)
Conv1d(4, 6, 3): normal(2, 9, 4); Conv1d(4, 6, 3, 2, 1, 2, 2, False): normal(2, 9, 4)
Conv2d(3, 4, 3): normal(2, 6, 7, 3); Conv2d(4, 6, (3, 2), (2, 1), (1, 0), (1, 2), 2): normal(2, 6, 7, 4)
Conv3d(2, 3, 2): normal(2, 3, 4, 5, 2); Conv3d(2, 3, (1, 2, 3), 2, 1, 1, False): normal(2, 3, 4, 5, 2)
ConvTranspose1d(4, 3, 3, 2, 1, 2, 1): normal(2, 5, 4); ConvTranspose2d(4, 3, 3, bias=False): normal(2, 5, 4, 4)
ConvTranspose2d(2, 3, (3, 2), (2, 1), (1, 0), 1, (1, 0)): normal(2, 5, 4, 2)
ConvTranspose3d(2, 3, 2, 2, output_padding=1): normal(2, 2, 3, 2, 2)
MaxPool1d(3): normal(2, 10, 3); MaxPool1d(5, 2, 2): normal(2, 10, 3); MaxPool2d(2): normal(2, 6, 7, 3)
MaxPool2d(3, 2, 1): normal(2, 8, 7, 3); MaxPool2d(3, 2, 1): normal(2, 8, 7, 3).round(); MaxPool2d(6, 1): normal(1, 7, 8, 2)
MaxPool2d((3, 2), (1, 3), (0, 1)): normal(2, 6, 8, 3); MaxPool3d(3, 2): normal(2, 4, 5, 6, 2)
AvgPool1d(3, 2, 1): normal(2, 10, 3); AvgPool2d((2, 3)): normal(2, 6, 7, 3); AvgPool3d(2, 1, 1): normal(2, 3, 4, 3, 2)
BatchNorm(3): normal(7, 3) + 2; BatchNorm(3, 0.1, 0.3): normal(4, 5, 2, 3); BatchNorm(3, affine=False): normal(4, 5, 3)
BatchNorm(3, track_running_stats=False): normal(4, 5, 3); RMSNorm(5, 0.1): normal(2, 3, 5)
LayerNorm(5): normal(2, 3, 5); LayerNorm(5, 0.1, bias=False): normal(5); LayerNorm(5, affine=False): normal(3, 5)
GroupNorm(2, 6): normal(2, 3, 4, 6); GroupNorm(2, 6, 0.1, False): normal(2, 6); GroupNorm(3, 6, 1e-3, True, True): normal(2, 5, 6)
InstanceNorm(3): normal(2, 5, 3); InstanceNorm(3, 0.1, True): normal(2, 4, 5, 3)
Dropout(0.3): normal(4, 9); Dropout(0): normal(4); Dropout(): normal(); Dropout2d(): normal(3, 2, 2, 5); Dropout2d(0.1): normal(2, 2, 9)
Dropout3d(): normal(3, 2, 2, 2, 5); Dropout3d(0.7): normal(2, 2, 2, 9)
RNN(3, 4): normal(2, 5, 3); RNN(3, 4, False, nn.relu): normal(5, 3), normal(4)
GRU(3, 4): normal(2, 5, 3); GRU(3, 4): normal(2, 5, 3), normal(2, 4); GRU(3, 4, False): normal(5, 3)
LSTM(3, 4): normal(2, 5, 3); LSTM(3, 4, False): normal(5, 3), normal(4), normal(4)
Upsample(2): normal(2, 3, 4, 2); Upsample((1.5, 0.7)): normal(2, 5, 6, 2); Upsample((2, 2.3)): normal(1, 3, 5, 2)
Upsample(2, "linear"): normal(2, 3, 4, 2); Upsample((0.6, 1.7), "linear", True): normal(2, 7, 4, 2)
Upsample(1.5, "cubic"): normal(2, 5, 2); Upsample((2, 0.5), "cubic", True): normal(2, 3, 8, 2)
Upsample((0.3, 1.5), "linear", antialias=True): normal(1, 11, 4, 2); Upsample(0.4, "cubic", antialias=True): normal(1, 11, 8, 2)
RoPE(4): normal(2, 3, 5, 6); RoPE(6, True, 100, 0.5): normal(2, 5, 6), 3; RoPE(4, freqs=mx.array([2.0, 7])): normal(2, 5, 4)
RoPE(10, partial_rotary_factor=0.55): normal(2, 5, 10); RoPE(8, True, partial_rotary_factor=0.5): normal(2, 5, 8), 2
SinusoidalPositionalEncoding(6): mx.arange(5.0); SinusoidalPositionalEncoding(2, 0.1, 2, 3, True, True): normal(2, 3)
ALiBi(): normal(2, 4, 3, 5); ALiBi(): normal(1, 7, 2, 5), 3, normal(2, 5)
MultiHeadAttention(8, 2): normal(2, 3, 8), normal(2, 5, 8), normal(2, 5, 8)
MultiHeadAttention(8, 2, 3, 5, None, 6, 7, True): normal(2, 3, 3), normal(2, 4, 5), normal(2, 4, 5), normal(3, 4) > -0.5
TransformerEncoderLayer(8, 2): normal(2, 4, 8), "causal"; TransformerEncoderLayer(8, 2, 5, 0.2, nn.gelu, False): normal(2, 4, 8), None
TransformerDecoderLayer(8, 2, dropout=0.2): normal(2, 4, 8), normal(2, 3, 8), "causal", None
TransformerDecoderLayer(8, 2, 5, 0.2, norm_first=False): normal(2, 4, 8), normal(2, 3, 8), None, None
TransformerEncoder(2, 8, 2): normal(2, 4, 8), None; TransformerEncoder(2, 8, 2, checkpoint=True): normal(2, 4, 8), "causal"
TransformerDecoder(2, 8, 2, checkpoint=True): normal(2, 4, 8), normal(2, 3, 8), None, None
Transformer(8, 2, 1, 2): normal(2, 3, 8), normal(2, 4, 8), None, "causal", None
Transformer(8, 2, 1, 1, custom_encoder=lambda x, _: 2 * x, norm_first=False): normal(2, 3, 8), normal(2, 4, 8), None, None, None
PReLU(): normal(4, 3); PReLU(3, 0.1): normal(4, 3); GLU(): normal(3, 4); GLU(0): normal(4, 3)
""")

ACTIVATIONS = table("""
CELU(); CELU(0.5); ELU(); ELU(0.5); GELU(); GELU("precise"); GELU("tanh"); GELU("fast"); HardShrink(); HardShrink(1)
HardTanh(); Hardswish(); LeakyReLU(); LeakyReLU(0.2); LogSigmoid(); LogSoftmax(); Mish(); ReLU(); ReLU2(); ReLU6(); SELU()
SiLU(); Sigmoid(); Softmax(); Softmin(); Softplus(); Softshrink(); Softshrink(1); Softsign(); Step(); Step(1); Tanh()
""")
# With points at every kink.
LAYERS += [f"{layer}: mx.stack([mx.arange(-7, 7, 0.5), 3 * normal(28)])" for layer in ACTIVATIONS]


# A function, and after the colon its arguments.
FUNCTIONS = table("""
hard_tanh: normal(9), -0.5, 0.2; softmax: normal(3, 4), 0; softmin: normal(3, 4), 0; log_softmax: normal(3, 4), 0
losses.cross_entropy: normal(2, 3, 5), mx.array([[0, 4, 2], [1, 1, 3]])
losses.cross_entropy: normal(4, 3), mx.array([0, 3, 2]), normal(3), 0, 0.2, "sum"
losses.cross_entropy: normal(4, 3), mx.softmax(normal(4, 3), -1), None, -1, 0.0, "mean"
losses.cross_entropy: normal(4, 3), mx.softmax(normal(4, 3), 0), normal(3), 0, 0.1
losses.binary_cross_entropy: normal(6), normal(6) > 0; losses.binary_cross_entropy: normal(6), normal(6), normal(6)
losses.binary_cross_entropy: mx.sigmoid(normal(6)), mx.sigmoid(normal(6)), None, False, "none"
losses.cosine_similarity_loss: normal(3, 4), normal(3, 4); losses.cosine_similarity_loss: normal(3, 4), normal(3, 4), 0, 2.0, "sum"
losses.gaussian_nll_loss: normal(6), normal(6), mx.exp(normal(6))
losses.gaussian_nll_loss: normal(6), normal(6), normal(6), True, 0.1, "none"
losses.hinge_loss: normal(9), mx.sign(normal(9)); losses.huber_loss: normal(9), normal(9); losses.huber_loss: normal(9), normal(1), 0.5, "mean"
losses.kl_div_loss: normal(3, 4), normal(3, 4); losses.kl_div_loss: normal(3, 4), normal(3, 4), 0, "sum"
losses.l1_loss: normal(3, 4), normal(3, 4); losses.mse_loss: normal(3, 4), normal(3, 4); losses.log_cosh_loss: 50 * normal(9), normal(9)
losses.margin_ranking_loss: normal(9), normal(9), mx.sign(normal(9)), 0.5
losses.nll_loss: normal(3, 4), mx.array([3, 0, 1]); losses.nll_loss: normal(2, 3), mx.array([1, 0, 1]), 0, "mean"
losses.smooth_l1_loss: normal(9), normal(9); losses.smooth_l1_loss: normal(9), normal(9), 0.5, "none"
losses.triplet_loss: normal(5, 4), normal(5, 4), normal(5, 4)
losses.triplet_loss: normal(5, 4), normal(5, 4), normal(5, 4), 0, 3, 2.0, 0.1, "sum"
""")


VALUES = table("""
init.constant(0.5)(normal(2, 3)); init.constant(2, mx.int8)(normal(2)); init.identity(mx.float16)(normal(3, 3))
init.normal()(normal(2, 3)); init.normal(1, 2)(normal(4)); init.uniform()(normal(2, 3)); init.uniform(-1, 3, mx.bfloat16)(normal(4))
init.glorot_normal()(normal(3, 5)); init.glorot_normal()(normal(4, 3, 2, 5), gain=2); init.glorot_uniform()(normal(4, 3, 5), 2)
init.he_normal()(normal(4, 3, 5)); init.he_normal()(normal(4, 3, 5), "fan_out", 2); init.he_uniform()(normal(4, 5), mode="fan_out")
init.sparse(0.5)(normal(4, 7)); init.sparse(0.1, 1, 2)(normal(4, 20)); init.sparse(0)(normal(2, 3))
init.orthogonal()(normal(4, 4)); init.orthogonal(2)(normal(3, 7)); init.orthogonal()(normal(40, 35))
losses.binary_cross_entropy(mx.array([0.0, 1, 0, 1]), mx.array([0, 0, 1, 1]), with_logits=False, reduction="none")
losses.smooth_l1_loss(normal(4), normal(4), beta=0); losses.cross_entropy(normal(2, 3).astype(mx.float16), mx.arange(2)).dtype.size
MultiHeadAttention.create_additive_causal_mask(3); MultiHeadAttention.create_additive_causal_mask(2, mx.float16)
MultiHeadAttention(4, 2)(*[normal(1, 3, 4)] * 3, nn.MultiHeadAttention.create_additive_causal_mask(3))
ALiBi.create_alibi_slope(12); ALiBi.create_alibi_matrix(4, 3, 2, 1, mx.float16)
Embedding(5, 3).as_linear(normal(2, 3)); losses.cross_entropy(mx.array([[1, 2]]), mx.array([0]))
""")

"""Derivatives agree with MLX's, at kinks too: the draws are few and coarse, so ties and zeros are common."""

import pytest

FUNCTIONS = {
    "abs": lambda mx, x, y: mx.abs(x) * y,
    "maximum": lambda mx, x, y: mx.maximum(x, y),
    "minimum": lambda mx, x, y: mx.minimum(x, y),
    "relu": lambda mx, x, y: mx.maximum(x, 0) * y,
    "clip": lambda mx, x, y: mx.clip(x, y, 1),
    "max": lambda mx, x, y: mx.max(x * y, -1),
    "min": lambda mx, x, y: mx.min(x + y),
    "floor": lambda mx, x, y: mx.floor(x) * mx.ceil(y) + mx.round(x) + mx.sign(y) + x,
    "where": lambda mx, x, y: mx.where(x > y, x * x, y),
    "remainder": lambda mx, x, y: x % (mx.abs(y) + 1),
    "power": lambda mx, x, y: mx.abs(x) ** 2 + (mx.abs(x) + 1) ** y,
    "prod": lambda mx, x, y: mx.prod(x * y, 0),
    "cumsum": lambda mx, x, y: mx.cumsum(x * y, 0, reverse=True),
    "smooth": lambda mx, x, y: mx.tanh(x) * mx.sigmoid(y) + mx.erf(x) * mx.logaddexp(x, y),
    "softmax": lambda mx, x, y: mx.softmax(x, -1) * mx.logsumexp(x * y, -1, keepdims=True),
    "var": lambda mx, x, y: mx.var(x + y, 0),
    "matmul": lambda mx, x, y: x.T @ mx.broadcast_to(y, x.shape),
    "views": lambda mx, x, y: mx.concatenate([x[::-1, 1:], x * y], 1).T,
    "take": lambda mx, x, y: (x * y)[mx.array([0, -1, 0])],
    "stop_gradient": lambda mx, x, y: mx.stop_gradient(x) * y + x,
}


def point(d, dtype="float32"):
    shape = d.shape(ranks=[2], lengths=(2, 3, 5))
    return [d.lib.round(d.array(shape, [dtype])), d.lib.round(d.array(shape[d.randint(0, 2) :], [dtype]))]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_vjp(agree, name):
    def case(mx, d):
        primals = point(d)
        cotangent = d.array(FUNCTIONS[name](mx, *primals).shape, ["float32"])
        outputs, products = mx.vjp(lambda x, y: FUNCTIONS[name](mx, x, y), primals, [cotangent])
        return outputs + products

    agree(case, ulps=64, count=40)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_jvp(agree, name):
    def case(mx, d):
        primals = point(d)
        tangents = [d.array(primal.shape, ["float32"]) for primal in primals]
        return mx.jvp(lambda x, y: FUNCTIONS[name](mx, x, y), primals, tangents)[1]

    agree(case, ulps=64, count=40)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_vmap(agree, name):
    def case(mx, d):
        x, y = point(d)
        axis = d.one_of(0, 1, -1)
        mapped = mx.vmap(lambda x, y: FUNCTIONS[name](mx, x, y), (axis, None), d.one_of(0, -1))
        return mapped(mx.stack([x, x + 1, -x], axis), y)

    agree(case, ulps=64, count=20)


def test_complex_gradients_are_conjugated(agree):
    def case(mx, d):
        return mx.grad(lambda z, w: mx.real(z * z * w + mx.exp(z / 4)).sum(), (0, 1))(*point(d, "complex64"))

    agree(case, ulps=64, count=40)

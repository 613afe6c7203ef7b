"""Norms, QR and the padding that repeats elements."""

import numpy as np
import pytest
import wootz.core as mx


def test_norm_of_everything_and_its_gradient(same):
    same("mx.value_and_grad(mx.linalg.norm)(normal(2, 3, 4)), mx.linalg.norm(normal(2, 3, 4), keepdims=True)")
    assert mx.linalg.norm(mx.array([300, 400], mx.float16)).item() == 500


@pytest.mark.parametrize("order", [2, -2, "nuc"])
def test_a_norm_of_singular_values_says_so(order):
    with pytest.raises(ValueError, match="singular values"):
        mx.linalg.norm(mx.eye(2), order)


@pytest.mark.parametrize("shape", [(1, 1), (4, 4), (5, 2), (2, 5), (2, 3, 4, 3), (70, 40), (33, 65), (64, 64)])
def test_qr(same, shape):
    same(lambda lib: lib.mx.linalg.qr(lib.normal(*shape), stream=lib.mx.cpu), tolerance=1e-4)


@pytest.mark.parametrize("a", [np.zeros((3, 3)), np.eye(3), np.ones((40, 35)), np.zeros((0, 3)), np.zeros((3, 0))])
@pytest.mark.parametrize("scale", [1, -1e30, 1e-30])
def test_qr_of_awkward_matrices(a, scale):
    q, r = (np.array(factor, float) for factor in mx.linalg.qr(mx.array(a * scale)))
    np.testing.assert_allclose(q @ r / scale, a, atol=1e-5)
    np.testing.assert_allclose(q.T @ q, np.eye(min(a.shape)), atol=1e-5)
    np.testing.assert_array_equal(r, np.triu(r))


def test_q_is_orthonormal_where_squares_underflow():
    q = np.array(mx.linalg.qr(mx.array([[1, 1], [0, 1e-22], [0, 1e-22]]))[0])
    np.testing.assert_allclose(q.T @ q, np.eye(2), atol=1e-6)


@pytest.mark.parametrize("mode", ["edge", "reflect", "symmetric"])
def test_padding_with_own_elements(mode):
    a, widths = np.arange(6).reshape(1, 2, 3), [(2, 1), (0, 7), (8, 3)]
    np.testing.assert_array_equal(mx.pad(mx.array(a), widths, mode), np.pad(a, widths, mode))
    with pytest.raises(ValueError, match="empty"):
        mx.pad(mx.zeros((0, 2)), 1, mode)

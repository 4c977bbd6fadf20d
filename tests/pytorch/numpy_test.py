"""NumPy arrays. These also run where PyTorch is not installed."""

import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from attile import scaled_dot_product_attention as attend


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def assert_is_attention(got, query, key, value, bias=0.0):
    scores = query.astype(float) @ key.astype(float).swapaxes(-1, -2) / np.sqrt(query.shape[-1]) + bias
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    wanted = weights / weights.sum(-1, keepdims=True) @ value.astype(float)
    assert type(got) is np.ndarray and got.shape == wanted.shape and got.dtype.type == query.dtype.type
    np.testing.assert_allclose(got, wanted, rtol=0, atol=(4 if got.itemsize == 2 else 32) * np.finfo(got.dtype).eps)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("axes", [((), ()), ((3,), ()), ((2, 3), (2, 3)), ((3,), (2, 1)), ((2, 1, 2, 3), (3, 1, 3))])
def test_types_ranks_and_masks(dtype, axes):
    arrays = normal(*axes[0], 20, 8, dtype=dtype), *(normal(*axes[1], 70, dim, dtype=dtype) for dim in (8, 5))
    bias = normal(20, 70)
    assert_is_attention(attend(*arrays), *arrays)
    assert_is_attention(attend(*arrays, bias), *arrays, bias)
    assert_is_attention(attend(*arrays, bias > 0), *arrays, np.where(bias > 0, 0, -np.inf))
    assert_is_attention(attend(*arrays, is_causal=True), *arrays, np.where(np.tri(20, 70), 0, -np.inf))


def test_grouped_heads():
    query, key, value = normal(2, 6, 4, 8), normal(2, 2, 9, 8), normal(2, 3, 9, 8)
    assert_is_attention(attend(query, key, value, enable_gqa=True), query, key.repeat(3, 1), value.repeat(2, 1))


def test_unusual_arrays():
    x = normal(2, 2, 9, 8)
    records = np.zeros(x.shape, [("flag", "u1"), ("number", "f4")])
    records["number"] = x
    read_only = np.broadcast_to(x[:1], x.shape)
    for array in (x[::-1, :, ::-1, ::-1], np.asfortranarray(x), read_only, x.astype(">f4"), records["number"]):
        assert_is_attention(attend(array, array, array), array, array, array)


def test_dropout_follows_numpys_seed():
    x = normal(16, 8)
    np.random.seed(1)  # noqa: NPY002
    first, second = (attend(x, x, x, dropout_p=0.5) for _ in range(2))
    np.random.seed(1)  # noqa: NPY002
    assert np.array_equal(attend(x, x, x, dropout_p=0.5), first)
    assert not np.array_equal(first, second)


def test_errors():
    x = normal(4, 8)
    with pytest.raises(RuntimeError, match="key is float64, but must be float32"):
        attend(x, x.astype(float), x)
    with pytest.raises(RuntimeError, match="an array is object"):
        attend(x, x, x.astype(object))
    with pytest.raises(RuntimeError, match=r"attn_mask is \[3, 4\]"):
        attend(x, x, x, np.ones((3, 4), bool))
    for call in ((x.tolist(), x, x), (x, x, x.tolist())):
        with pytest.raises(TypeError, match="list"):
            attend(*call)


def test_only_the_output_is_allocated():
    query, key = normal(2, 64, 4, 32).swapaxes(1, 2), normal(2, 4096, 32)[:, ::2]
    tracemalloc.start()
    out = attend(query, key, key, enable_gqa=True)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert out.nbytes <= peak < 1.5 * out.nbytes


def test_another_thread_runs_during_a_call():
    x, go, ran = normal(1, 4, 512, 64), threading.Event(), []
    other = threading.Thread(target=lambda: ran.append(go.wait()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # so the GIL changes hands only when it is given up
    try:
        other.start()
        go.set()
        for _ in range(2000):
            if not ran:
                attend(x, x, x)
        assert ran
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_many_callers_at_once():
    inputs = [normal(1, 4, 100 + n, 32) for n in range(16)]
    with ThreadPoolExecutor(8) as pool:
        outputs = list(pool.map(attend, inputs, inputs, inputs))
    assert all(np.array_equal(out, attend(x, x, x)) for x, out in zip(inputs, outputs, strict=True))


def test_pytorch_is_not_imported():
    call = "x = numpy.ones((2, 2)); attile.scaled_dot_product_attention(x, x, x)"
    subprocess.run(
        [sys.executable, "-c", f"import attile, numpy, sys; {call}; assert 'torch' not in sys.modules"], check=True
    )

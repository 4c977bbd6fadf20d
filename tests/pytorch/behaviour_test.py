"""Everything but the values: the signature, errors, PyTorch's modes, memory and threads."""

import inspect
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention.bias import causal_lower_right, causal_upper_left
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

from attile import _core
from beside_pytorch import assert_near, check, ours, theirs

Q, K = (2, 4, 3, 8), (2, 4, 5, 8)


@pytest.fixture
def qkv():
    torch.manual_seed(0)
    return [torch.randn(shape, requires_grad=True) for shape in (Q, K, K)]


def test_the_signature_is_pytorchs():
    schema = torch.ops.aten.scaled_dot_product_attention.default._schema
    assert [
        (p.name, None if p.default is p.empty else p.default, p.kind == p.KEYWORD_ONLY)
        for p in inspect.signature(ours).parameters.values()
    ] == [(a.name, a.default_value, a.kwarg_only) for a in schema.arguments]


def flags(*shape):
    return torch.ones(shape, dtype=torch.bool)


BAD_CALLS = {
    "a mask beside is_causal": {"attn_mask": flags(3, 5), "is_causal": True},
    "a mask for other keys": {"attn_mask": flags(3, 6)},
    "a mask for other queries": {"attn_mask": flags(2, 5)},
    "a mask for another batch": {"attn_mask": flags(3, 1, 1, 5)},
    "a bias for other heads": {"attn_mask": torch.zeros(2, 3, 5)},
    "a mask of more axes": {"attn_mask": flags(1, 2, 4, 3, 5)},
    "a mask that only the values' batch fits": {"query": (3, 8), "key": (5, 8), "attn_mask": flags(2, 4, 3, 5)},
    "a mask of integers": {"attn_mask": flags(3, 5).int()},
    "a wider mask": {"attn_mask": flags(3, 5).double()},
    "a narrower mask": {"attn_mask": flags(3, 5).half()},
    "mixed types": {"key": torch.zeros(K).bfloat16(), "value": torch.zeros(K).bfloat16()},
    "integers": {name: torch.zeros(K).long() for name in ("query", "key", "value")},
    "other dims": {"key": (2, 4, 5, 7)},
    "another batch": {"key": (3, 4, 5, 8), "value": (3, 4, 5, 8)},
    "groups unasked": {"key": (2, 2, 5, 8), "value": (2, 2, 5, 8)},
    "uneven groups": {"key": (2, 3, 5, 8), "value": (2, 3, 5, 8), "enable_gqa": True},
    "uneven groups of values": {"value": (2, 3, 5, 8), "enable_gqa": True},
    "one axis": {"query": (8,)},
    "one axis beside a bias": {"query": (8,), "attn_mask": torch.zeros(3, 5)},
    "a learned scale": {"scale": torch.tensor(0.5, requires_grad=True)},
    "a scale in words": {"scale": "0.5"},
    "dropout of None": {"dropout_p": None},
    "dropout above 1": {"dropout_p": 1.5},
    "dropout below 0": {"dropout_p": -0.1},
    "is_causal of 1": {"is_causal": 1},
    "a list": {"key": [1.0]},
    "a NumPy mask": {"attn_mask": flags(3, 5).numpy()},
}


@pytest.mark.parametrize("name", BAD_CALLS)
def test_errs_as_pytorch_does(name):
    call = {"query": Q, "key": K, "value": K} | BAD_CALLS[name]
    call = {name: torch.zeros(x) if isinstance(x, tuple) else x for name, x in call.items()}
    with pytest.raises((RuntimeError, TypeError)) as wanted:
        theirs(**call)
    with pytest.raises(TypeError if wanted.type is TypeError else RuntimeError, match=r"^attile::"):
        ours(**call)


@pytest.mark.parametrize("make", [causal_upper_left, causal_lower_right])
@pytest.mark.parametrize(("queries", "keys"), [(3, 70), (5, 5), (6, 4)])
@pytest.mark.filterwarnings("ignore:Lower right causal bias")
def test_causal_bias_objects(make, queries, keys):
    query, key = torch.randn(2, 2, queries, 8), torch.randn(2, 2, keys, 8)
    mask = make(queries, keys)
    assert_near(ours(query, key, key, mask), theirs(query.double(), key.double(), key.double(), mask), torch.float32)


def test_dropout_follows_the_seed(qkv):
    torch.manual_seed(1)
    first, second = (ours(*qkv, dropout_p=0.5) for _ in range(2))
    torch.manual_seed(1)
    assert torch.equal(ours(*qkv, dropout_p=0.5), first)
    assert not torch.equal(first, second)
    state = torch.get_rng_state()
    ours(*qkv)
    assert torch.equal(torch.get_rng_state(), state)


def test_dropout_drops_its_share_and_differs_along_every_axis():
    zeros = torch.zeros(2, 2, 2, 128, 128)
    kept = ours(zeros, zeros, torch.eye(128), dropout_p=0.3) != 0
    assert kept.float().mean().item() == pytest.approx(0.7, abs=0.01)
    for axis in range(5):
        assert (kept == kept.roll(1, axis)).float().mean().item() == pytest.approx(0.7**2 + 0.3**2, abs=0.01)


def test_dropout_of_everything(qkv):
    out = ours(*qkv, torch.arange(5)[None] > 1, 1.0)
    assert not any(x.any() for x in (out, *torch.autograd.grad(out.sum(), qkv)))


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpoints_replay_the_dropout(qkv, reentrant):
    torch.manual_seed(2)
    wanted = torch.autograd.grad(ours(*qkv, None, 0.5).sum(), qkv)
    torch.manual_seed(2)
    checkpoint(ours, *qkv, None, 0.5, use_reentrant=reentrant).sum().backward()
    assert all(torch.equal(x.grad, gradient) for x, gradient in zip(qkv, wanted, strict=True))


@pytest.mark.parametrize("narrow", [torch.bfloat16, torch.float16], ids=str)
def test_autocast(qkv, narrow):
    bias = torch.randn(3, 5, requires_grad=True)
    with torch.autocast("cpu", narrow):
        out = ours(*qkv, bias)
        assert out.dtype == theirs(*qkv, bias).dtype == narrow
        assert ours(*(x.double() for x in qkv)).dtype == torch.float64
    assert torch.equal(out, ours(*(x.to(narrow) for x in (*qkv, bias))))
    assert all(x.dtype == torch.float32 for x in torch.autograd.grad(out.sum(), (*qkv, bias)))


def test_inference_mode_and_a_default_device(qkv):
    with torch.inference_mode(), torch.device("meta"):
        out = ours(*qkv, dropout_p=0.1)
    assert out.is_cpu and out.is_inference()


def test_backward_twice_over_a_kept_graph(qkv):
    total = ours(*qkv).sum()
    first, second = (torch.autograd.grad(total, qkv, retain_graph=True) for _ in range(2))
    assert all(map(torch.equal, first, second))


def test_a_mask_changed_before_backward_is_noticed(qkv):
    mask = flags(3, 5)
    out = ours(*qkv, mask)
    mask[0, 0] = False
    with pytest.raises(RuntimeError, match="inplace"):
        out.sum().backward()


def test_parameters(qkv):
    check(*map(torch.nn.Parameter, (*qkv, torch.randn(3, 5))))


def test_numbers_of_other_types(qkv):
    assert torch.equal(ours(*qkv, None, 0, scale=torch.tensor(2)), ours(*qkv, scale=2.0))


def test_a_lazily_negated_tensor(qkv):
    check(torch.randn(Q, dtype=torch.complex64).conj().imag, *qkv[1:])


def test_a_gradient_of_zeros_that_has_no_memory(qkv):
    joined = torch.cat([torch.ones(Q), ours(*qkv)])  # which also gives it an offset from null
    assert not any(x.any() for x in torch.autograd.grad(joined.sgn().sum(), qkv))


@pytest.mark.filterwarnings("ignore")
def test_what_is_not_supported_is_refused(qkv):
    query, key, value = (x.detach() for x in qkv)
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        ours(forward_ad.make_dual(query, query), key, value)
    with pytest.raises(RuntimeError, match="trace"):
        make_fx(lambda x: ours(x, x, x))(query)
    for place in range(3):
        with pytest.raises(RuntimeError, match="nested tensors"):
            ours(*(torch.nested.as_nested_tensor(key) if i == place else key for i in range(3)))
    with pytest.raises(RuntimeError, match="TwoTensor"):  # DLPack gives its address as the slice's offset from null
        ours(query[1:], TwoTensor(key, key.clone())[1:], value[1:])
    with pytest.raises((RuntimeError, BufferError)):
        torch.vmap(ours)(query, key, value)
    with pytest.raises(BufferError, match="meta"):
        ours(*(x.to("meta") for x in qkv))
    with pytest.raises(RuntimeError, match="tokens"):
        ours(query, key, value[:, :, :4])


def test_a_second_derivative_is_refused_and_never_zero(qkv):
    query, key, value = qkv
    out = ours(*qkv)
    (gradient,) = torch.autograd.grad(out.sum(), query, create_graph=True)
    assert torch.equal(gradient, *torch.autograd.grad(ours(*qkv).sum(), query))
    for differentiate in (
        (out.sum() + gradient.square().sum()).backward,
        lambda: torch.autograd.functional.hessian(lambda x: ours(x, key, value).square().sum(), query),
        lambda: torch.autograd.functional.jvp(lambda x: ours(query, key, x), value, value),
    ):
        with pytest.raises(RuntimeError, match="twice"):
            differentiate()


def test_within_a_compiled_function(qkv):
    def layer(query, key, value):
        return ours(query * 2, key, value, is_causal=True) + 1

    got, wanted = torch.compile(layer, backend="aot_eager")(*qkv), layer(*qkv)
    assert torch.equal(got, wanted)
    assert all(map(torch.equal, torch.autograd.grad(got.sum(), qkv), torch.autograd.grad(wanted.sum(), qkv)))


@pytest.mark.parametrize("options", [{}, {"is_causal": True}, {"dropout_p": 0.5}], ids=str)
def test_the_output_is_laid_out_as_pytorchs(options):
    x = torch.randn(2, 3, 4, 8).transpose(1, 2)
    assert ours(x, x, x, **options).stride() == theirs(x, x, x, **options).stride()


def test_nothing_is_copied():
    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            names.add(func.overloadpacket.__name__)
            return func(*args, **kwargs or {})

    names = set()
    query, key = torch.randn(3, 2, 8, 5, 4).permute(0, 1, 4, 3, 2), torch.randn(2, 2, 14, 8)[:, :, ::2]
    mask = flags(7, 5).T
    with Recorder():
        ours(query, key, key, mask, enable_gqa=True)
    assert names == {"expand", "new_empty"}


def test_neither_libtorch_nor_openmp_is_linked():
    library = Path(_core.__file__).read_bytes()
    assert b"libc.so" in library
    assert not any(name in library for name in (b"libtorch", b"libc10", b"libgomp"))


def test_runs_on_as_many_of_pytorchs_own_threads_as_it_is_set_to():
    script = """
import os, attile, torch

def threads_started_by(work):
    before = set(os.listdir("/proc/self/task"))
    work()
    return len(set(os.listdir("/proc/self/task")) - before)

torch.set_num_threads(1)
x = torch.randn(1, 8, 256, 64)
attend = lambda: attile.scaled_dot_product_attention(x, x, x)
assert threads_started_by(attend) == 0
torch.set_num_threads(3)
assert threads_started_by(attend) == 2
assert threads_started_by(x.exp) == 0
"""
    subprocess.run([sys.executable, "-c", script], check=True)

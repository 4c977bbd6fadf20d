"""attn_implementation="attile" beside "sdpa": small random models, and with ATTILE_FULL=1 the real checkpoints too."""

import functools
import os

import pytest
import torch
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoModelForSeq2SeqLM, DynamicCache
from transformers.masking_utils import create_causal_mask

import attile.transformers

SMALL = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "initializer_range": 0.2}
TEXT = SMALL | {"vocab_size": 100, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
GROUPED = TEXT | {"num_key_value_heads": 2, "intermediate_size": 64}
WHISPER = {"d_model": 64, "encoder_layers": 2, "decoder_layers": 1, "init_std": 0.2, "max_source_positions": 75}
CONFIGS = {
    "gpt2": TEXT,
    "llama": GROUPED,
    "mistral": GROUPED | {"sliding_window": 9},
    "gemma2": GROUPED | {"sliding_window": 9, "head_dim": 16, "attn_logit_softcapping": 1.0},
    "bloom": TEXT,
    "bert": TEXT | {"intermediate_size": 64},
    "vit": SMALL | {"intermediate_size": 64, "image_size": 96},
    "whisper": WHISPER | {"encoder_attention_heads": 4, "decoder_attention_heads": 4},
    "t5": {"vocab_size": 100, "d_model": 64, "d_kv": 16, "d_ff": 64, "num_layers": 2, "decoder_start_token_id": 0},
}
CHECKPOINTS = {
    "gpt2": "openai-community/gpt2",
    "llama": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "bert": "google-bert/bert-base-uncased",
    "vit": "google/vit-base-patch16-224",
    "whisper": "openai/whisper-tiny",
}


def sized(*kinds):
    return [*kinds, *(CHECKPOINTS[kind] for kind in kinds if kind in CHECKPOINTS and os.getenv("ATTILE_FULL") == "1")]


@functools.lru_cache(maxsize=2)
def load(auto, name, implementation):
    torch.manual_seed(0)
    if name not in CONFIGS:
        return auto.from_pretrained(name, attn_implementation=implementation, dtype=torch.float32)
    return auto.from_config(AutoConfig.for_model(name, **CONFIGS[name]), attn_implementation=implementation).eval()


def compare(auto, name, run, peer="sdpa"):
    """`run` gives a list of tensors. Ours must come without PyTorch's attention."""
    wanted = run(load(auto, name, peer))
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(torch.nn.functional, "scaled_dot_product_attention")
        got = run(load(auto, name, "attile"))
    for ours, theirs in zip(got, wanted, strict=True):
        size = theirs.abs().max().item() if theirs.is_floating_point() else 0
        torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-4 * size)


def batch(padding):
    ids = torch.randint(3, 100, (3, 70), generator=torch.Generator().manual_seed(0))
    real = (torch.arange(70) < torch.tensor([[70], [41], [3]])).long()
    masks = {"none": None, "ones": torch.ones_like(real), "right": real, "left": real.flip(1)}
    return {"input_ids": ids, "attention_mask": masks[padding]}


@pytest.mark.parametrize("padding", ["none", "ones", "left", "right"])
@pytest.mark.parametrize("name", sized("gpt2", "llama", "bert", "mistral"))
@torch.no_grad()
def test_text(name, padding):
    compare(AutoModel, name, lambda model: [model(**batch(padding)).last_hidden_state])


@pytest.mark.parametrize("name", sized("vit"))
@torch.no_grad()
def test_images(name):
    size = load(AutoModel, name, "sdpa").config.image_size
    pixels = torch.randn(2, 3, size, size)
    compare(AutoModel, name, lambda model: [model(pixels).last_hidden_state])


@pytest.mark.parametrize("name", sized("whisper"))
@torch.no_grad()
def test_speech(name):
    config = load(AutoModel, name, "sdpa").config
    features = torch.randn(2, config.num_mel_bins, 2 * config.max_source_positions)
    compare(AutoModel, name, lambda model: [model.encoder(features).last_hidden_state])


def generated(model, padding, **options):
    steps = {"min_new_tokens": 6, "max_new_tokens": 6, "do_sample": False, "pad_token_id": 0}
    out = model.generate(**batch(padding), **steps, output_logits=True, return_dict_in_generate=True, **options)
    return [out.sequences, *out.logits]


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("padding", ["ones", "left", "right"])
@pytest.mark.parametrize("name", sized("gpt2", "llama", "mistral"))
def test_generation(name, padding, cache):
    compare(AutoModelForCausalLM, name, lambda model: generated(model, padding, cache_implementation=cache))


def test_generation_with_a_position_bias_and_cross_attention():
    compare(AutoModelForSeq2SeqLM, "t5", lambda model: generated(model, "right"))


@pytest.mark.parametrize("name", ["gemma2", "bloom"])
def test_a_softcap_and_a_model_with_attention_of_its_own(name):
    compare(AutoModelForCausalLM, name, lambda model: generated(model, "left"), peer="eager")


@pytest.mark.parametrize("name", sized("gpt2", "llama"))
@torch.no_grad()
def test_several_tokens_after_a_cache(name):
    def run(model):
        ids, real = batch("left").values()
        cache = DynamicCache(config=model.config)
        model(ids[:, :50], attention_mask=real[:, :50], cache=cache)
        return [model(ids[:, 50:], attention_mask=real, cache=cache).last_hidden_state]

    compare(AutoModel, name, run)


@torch.no_grad()
def test_packed_sequences_and_a_callers_own_mask():
    ids = batch("none")["input_ids"]
    positions = torch.cat([torch.arange(30), torch.arange(40)])[None]
    own = torch.rand(3, 1, 70, 70) < 0.5
    compare(AutoModel, "llama", lambda model: [model(ids, position_ids=positions, use_cache=False).last_hidden_state])
    compare(AutoModel, "llama", lambda model: [model(ids, attention_mask=own).last_hidden_state])


@pytest.mark.parametrize(("auto", "name"), [(AutoModelForCausalLM, "llama"), (AutoModelForSeq2SeqLM, "t5")])
def test_gradients(auto, name):
    def run(model):
        inputs = batch("right")
        return torch.autograd.grad(model(**inputs, labels=inputs["input_ids"]).loss, list(model.parameters()))

    compare(auto, name, run)


@torch.no_grad()
def test_a_compiled_model():
    wanted = load(AutoModel, "llama", "sdpa")(**batch("right")).last_hidden_state
    got = torch.compile(load(AutoModel, "llama", "attile"), backend="eager")(**batch("right")).last_hidden_state
    torch.testing.assert_close(got, wanted, rtol=0, atol=1e-4)


def test_a_mask_is_dense_only_for_code_that_touches_it():
    model, real, x = load(AutoModel, "llama", "attile"), batch("left")["attention_mask"], torch.randn(3, 4, 70, 16)
    mask = create_causal_mask(model.config, torch.empty(3, 70, 0), real, None).contiguous()
    assert attile.transformers.attention(model, x, x, x, mask)[0].is_contiguous()
    assert mask.dense is None and mask.keep.shape == (3, 1, 1, 70)

    mask[..., 1:] = -torch.inf
    out, _ = attile.transformers.attention(model, x, x, x, mask)
    torch.testing.assert_close(out[0], x[0, :, 0].expand(70, 4, 16))


def test_sinks_are_refused():
    x = torch.randn(1, 2, 3, 8)
    with pytest.raises(ValueError, match="s_aux"):
        attile.transformers.attention(torch.nn.Identity(), x, x, x, None, s_aux=torch.zeros(2))

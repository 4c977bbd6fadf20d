"""Writes the tiny checkpoints in checkpoints/, each with what PyTorch computes from it in float64.

Run it with torch and transformers installed, and commit what changes.
"""

import json
import shutil
from pathlib import Path

import torch
import transformers as hf
from safetensors.torch import load_file, save_file

ROOT = Path(__file__).parent / "checkpoints"
VOCABULARY, TOKENS, STEPS = 37, 21, 24
SIZES = {"vocab_size": VOCABULARY, "hidden_size": 16, "num_attention_heads": 4, "num_hidden_layers": 2}
BERT = SIZES | {"intermediate_size": 24, "max_position_embeddings": 48}
GPT2 = SIZES | {"n_positions": 48, "bos_token_id": 0, "eos_token_id": 0}
LLAMA = SIZES | {"intermediate_size": 24, "num_key_value_heads": 2, "max_position_embeddings": 64}
T5 = {"vocab_size": VOCABULARY, "d_model": 16, "d_ff": 24, "num_heads": 3, "d_kv": 4, "num_layers": 2}
T5 |= {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 12, "decoder_start_token_id": 0}
ORIGINAL = {"original_max_position_embeddings": 16}
ROPES = {
    "linear": {"type": "linear", "factor": 3.0},
    "dynamic": {"rope_type": "dynamic", "factor": 3.0},
    "yarn": {"rope_type": "yarn", "factor": 4.0, "beta_fast": 2.0, "beta_slow": 0.1} | ORIGINAL,
    "llama3": {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 0.5, "high_freq_factor": 4.0} | ORIGINAL,
}


def randomised(model):
    """Fresh models have zero biases and unit gains, which would hide a loader's slips."""
    for name, parameter in model.named_parameters():
        is_gain = parameter.dim() == 1 and name.endswith("weight")
        parameter.normal_(float(is_gain), 0.3)
    return model.eval()


def outputs(model):
    model = model.double()
    ids = torch.randint(VOCABULARY, (1, TOKENS))
    if model.config.model_type == "bert":
        types = (torch.arange(TOKENS) >= 9).long()[None]
        out = model(ids, token_type_ids=types, output_hidden_states=True)
        found = {"types": types, "hidden": out.hidden_states[-1]} | ({"logits": out.logits} if "logits" in out else {})
    else:
        if model.config.is_encoder_decoder:
            target = torch.randint(VOCABULARY, (1, TOKENS - 4))
            out = model(ids, decoder_input_ids=target)
            found = {"target": target, "encoded": out.encoder_last_hidden_state, "logits": out.logits}
        else:
            out = model(ids, output_hidden_states=True)
            found = {"hidden": out.hidden_states[-1], "logits": out.logits}
        # Last, because dynamic RoPE remembers the longest sequence that it has seen.
        greedy = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=STEPS, eos_token_id=None)
        found["greedy"] = greedy[:, -STEPS:]
    return {name: x[0].contiguous() for name, x in (found | {"ids": ids}).items()}


def write(path, tensors):
    save_file({name: x.float() if x.is_floating_point() else x for name, x in tensors.items()}, path)


def edited(path, drop=(), **values):
    config = {key: x for key, x in json.loads(path.read_text()).items() if key not in drop}
    return json.dumps(config | values, indent=2) + "\n"


def checkpoint(name, model, dtype=torch.float32, shard="1GB", edit=None):
    """Saves the model, lets `edit` age its files, and records what Transformers makes of those."""
    folder = ROOT / name
    randomised(model).to(dtype).save_pretrained(folder, max_shard_size=shard)
    if edit:
        edit(folder)
    write(folder / "expected.safetensors", outputs(type(model).from_pretrained(folder)))


def edit_tensors(folder, change):
    path = folder / "model.safetensors"
    save_file(change({name: x.clone() for name, x in load_file(path).items()}), path, {"format": "pt"})


def gamma_and_beta(folder):
    def rename(name):
        return name.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta")

    edit_tensors(folder, lambda tensors: {rename(name): x for name, x in tensors.items()})


def no_prefix_and_a_mask(folder):
    mask = {"h.0.attn.bias": torch.ones(1, 1, 4, 4).tril()}
    edit_tensors(folder, lambda tensors: {name.removeprefix("transformer."): x for name, x in tensors.items()} | mask)


def own_head(folder):
    config = folder / "config.json"
    config.write_text(
        edited(config, ["scale_decoder_outputs", "dense_act_fn", "is_gated_act"], tie_word_embeddings=False)
    )
    edit_tensors(folder, lambda tensors: tensors | {"lm_head.weight": torch.randn(VOCABULARY, 16)})


def rope_scalings(folder):
    """Other configs for the same weights, in the spelling of Transformers 4."""
    for name, scaling in ROPES.items():
        length = 16 if name == "dynamic" else 64
        path = folder / f"{name}.json"
        values = {"rope_scaling": scaling, "rope_theta": 50, "max_position_embeddings": length}
        path.write_text(edited(folder / "config.json", ["rope_parameters"], **values))
        model = hf.LlamaForCausalLM.from_pretrained(folder, config=hf.LlamaConfig.from_json_file(path))
        write(folder / f"{name}.safetensors", outputs(model))


def attentions(name, model_class):
    """What output_attentions gives for the ids of expected.safetensors, each as [heads, queries, keys]."""
    model = model_class.from_pretrained(ROOT / name, attn_implementation="eager").double()
    given = {key: x[None] for key, x in load_file(ROOT / name / "expected.safetensors").items()}
    if model.config.is_encoder_decoder:
        out = model(given["ids"], decoder_input_ids=given["target"], output_attentions=True)
        kinds = {"self": out.encoder_attentions, "decoder": out.decoder_attentions, "cross": out.cross_attentions}
    else:
        kinds = {"self": model(given["ids"], token_type_ids=given.get("types"), output_attentions=True).attentions}
    found = {f"{kind}.{i}": x[0].contiguous() for kind, layers in kinds.items() for i, x in enumerate(layers)}
    write(ROOT / name / "attentions.safetensors", found)


def all_attentions():
    attentions("bert", hf.BertForMaskedLM)
    attentions("gpt2", hf.GPT2LMHeadModel)
    attentions("t5", hf.T5ForConditionalGeneration)
    attentions("mistral", hf.MistralForCausalLM)


def torch_modules():
    tensors = {}

    def record(name, module, **found):
        tensors.update({f"{name}.{key}": x for key, x in module.state_dict().items()})
        tensors.update({f"expected.{name}.{key}": x for key, x in found.items()})

    x, memory, narrow = (torch.randn(shape).double() for shape in [(7, 8), (5, 8), (5, 6)])
    for name, source, settings in [("self", x, {}), ("cross", narrow, {"kdim": 6, "vdim": 6, "bias": False})]:
        module = randomised(torch.nn.MultiheadAttention(8, 2, **settings)).double()
        record(name, module, x=x.clone(), source=source.clone(), out=module(x, source, source)[0])
    mask = torch.nn.Transformer.generate_square_subsequent_mask(7).double()
    for name, settings in [("post", {}), ("pre", {"norm_first": True, "activation": "gelu", "layer_norm_eps": 0.01})]:
        module = randomised(torch.nn.Transformer(8, 2, 2, 1, 12, **settings)).double()
        record(name, module, x=x.clone(), source=memory.clone(), out=module(memory, x, tgt_mask=mask))
    write(ROOT / "torch.safetensors", tensors)


def main():
    shutil.rmtree(ROOT, ignore_errors=True)
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    checkpoint("bert", hf.BertForMaskedLM(hf.BertConfig(**BERT)), edit=gamma_and_beta)
    checkpoint("bert_bare", hf.BertModel(hf.BertConfig(**BERT, hidden_act="relu", layer_norm_eps=0.01)), torch.float16)
    checkpoint("gpt2", hf.GPT2LMHeadModel(hf.GPT2Config(**GPT2, n_inner=24)), edit=no_prefix_and_a_mask)
    unusual = {"scale_attn_weights": False, "scale_attn_by_inverse_layer_idx": True, "tie_word_embeddings": False}
    checkpoint("gpt2_untied", hf.GPT2LMHeadModel(hf.GPT2Config(**GPT2, **unusual)), torch.bfloat16)
    checkpoint("t5", hf.T5ForConditionalGeneration(hf.T5Config(**T5)))
    flan = hf.T5Config(**T5, feed_forward_proj="gated-gelu", num_decoder_layers=1)
    checkpoint("flan_t5", hf.T5ForConditionalGeneration(flan), edit=own_head)
    llama = hf.LlamaConfig(**LLAMA, head_dim=8, tie_word_embeddings=True)
    checkpoint("llama", hf.LlamaForCausalLM(llama), torch.bfloat16, edit=rope_scalings)
    biased = hf.LlamaConfig(**LLAMA, attention_bias=True, mlp_bias=True, rope_parameters=ROPES["llama3"].copy())
    checkpoint("llama_sharded", hf.LlamaForCausalLM(biased), shard="12KB")
    checkpoint("mistral", hf.MistralForCausalLM(hf.MistralConfig(**LLAMA, sliding_window=5)), torch.float16)
    qwen = hf.Qwen2Config(**LLAMA, use_sliding_window=True, sliding_window=7, max_window_layers=1)
    checkpoint("qwen2", hf.Qwen2ForCausalLM(qwen), torch.bfloat16)
    torch_modules()
    all_attentions()


if __name__ == "__main__":
    main()

// GPT-2: learned positions, and causal layers with LayerNorm first.
#pragma once

#include "attile/models/language_model.hpp"

namespace attile::inline ATTILE_BUILD {

inline LanguageModel load_gpt2(const std::filesystem::path& path, const LoadOptions& options = {}) {
  detail::Folder folder("load_gpt2", path, options, {"GPT2LMHeadModel", "GPT2Model"});
  detail::Config& config = folder.config;
  config.require("model_type", "gpt2");
  config.require("is_causal", true);
  config.require("is_encoder_decoder", false);
  config.ignore({"is_decoder", "n_ctx", "n_special", "predict_special_tokens", "reorder_and_upcast_attn"});
  const Index width = config.size("n_embd", 768), heads = folder.divisor("n_head", 12, width);
  const Index layers = folder.layers("n_layer", 12), head_dim = width / heads;
  const double scale = config.flag("scale_attn_weights", true) ? 1 / std::sqrt(static_cast<double>(head_dim)) : 1;
  const bool scales_by_layer = config.flag("scale_attn_by_inverse_layer_idx", false);
  const bool tied = config.flag("tie_word_embeddings", true);
  BlockConfig block{
      .attention = {.heads = heads, .causal = true},
      .feed_forward = {config.size("n_inner", 4 * width),
                       folder.activation("activation_function", config.text("activation_function", "gelu_new"))},
      .norm = {.epsilon = config.number("layer_norm_epsilon", 1e-5)},
      .norm_first = true};

  LanguageModel model;
  model.context_length = config.size("n_positions", 1024);
  model.end_ids = folder.token_ids("eos_token_id", {50256});
  model.words = Embedding(config.size("vocab_size", 50257), width, uninitialized);
  model.positions = Embedding(model.context_length, width, uninitialized);
  model.decoder.final_norm = Norm(width, block.norm, uninitialized);
  folder.accept_config();

  StateDict& state = folder.state;
  const std::string body = folder.prefix("transformer.");
  model.head = folder.read_words(model.words, {body + "wte.weight"}, "lm_head.weight", tied);
  state.read_float(model.positions->weight, body + "wpe.weight");
  for (Index i = 0; i < layers; ++i) {
    block.attention.scale = scales_by_layer ? scale / static_cast<double>(i + 1) : scale;
    Block& layer = model.decoder.layers.emplace_back(BlockKind::encoder, width, block, uninitialized);
    const std::string at = body + "h." + std::to_string(i);
    state.read(layer.attention_norm, at + ".ln_1");
    state.read(layer.attention.query, at + ".attn.c_attn", {.parts = 3, .part = 0, .transposed = true});
    state.read(layer.attention.key, at + ".attn.c_attn", {.parts = 3, .part = 1, .transposed = true});
    state.read(layer.attention.value, at + ".attn.c_attn", {.parts = 3, .part = 2, .transposed = true});
    state.read(layer.attention.output, at + ".attn.c_proj", {.transposed = true});
    state.read(layer.feed_forward_norm, at + ".ln_2");
    state.read(layer.feed_forward.up, at + ".mlp.c_fc", {.transposed = true});
    state.read(layer.feed_forward.down, at + ".mlp.c_proj", {.transposed = true});
    state.skip(at + ".attn.bias");  // older files store the causal mask
    state.skip(at + ".attn.masked_bias");
  }
  state.read(*model.decoder.final_norm, body + "ln_f");
  state.finish();
  return model;
}

}  // namespace attile::inline ATTILE_BUILD

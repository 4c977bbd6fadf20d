// Llama, Mistral and Qwen2: causal layers with RMSNorm first, RoPE, grouped heads and a gated feed-forward.
#pragma once

#include "attile/models/language_model.hpp"
#include "attile/models/rope_config.hpp"

namespace attile::detail {

/// Mistral slides a window in every layer, and Qwen2 may in its later ones.
inline std::vector<Window> llama_windows(Config& config, const std::string& type, Index layers) {
  std::vector<Window> windows(static_cast<std::size_t>(layers));
  if (type == "llama") return windows;
  const bool is_qwen = type == "qwen2";
  const bool may_slide = !config.is_explicit_null("sliding_window");
  const bool slides = (!is_qwen || config.flag("use_sliding_window", false)) && may_slide;
  const Index first = is_qwen ? config.size("max_window_layers", 28, 0) : 0;
  const Json kinds = is_qwen ? config["layer_types"] : Json();
  if (!kinds.is_null() && (!kinds.is_array() || kinds.size() != windows.size())) {
    config.refuse("layer_types", "it must have an entry for each layer");
  }
  for (std::size_t i = 0; i < windows.size(); ++i) {
    if (kinds.is_null() ? !slides || Index(i) < first : kinds[i] == "full_attention") continue;
    if (!kinds.is_null() && (kinds[i] != "sliding_attention" || !slides)) {
      config.refuse("layer_types", "only full_attention, and with use_sliding_window sliding_attention, are supported");
    }
    windows[i] = Window::last(config.size("sliding_window", 4096));
  }
  return windows;
}

inline BlockConfig llama_block(Folder& folder, const std::string& type, Index width) {
  Config& config = folder.config;
  const Index heads = config.size("num_attention_heads", 32);
  const Index usual_kv_heads = type == "mistral" && !config.is_explicit_null("num_key_value_heads") ? 8 : heads;
  const Index head_dim = config.size("head_dim", width / heads);
  if (head_dim == 0 || head_dim % 2 != 0) config.refuse("head_dim", "RoPE needs heads of an even size");
  const bool has_biases = type == "llama" && config.flag("attention_bias", false);
  const bool has_mlp_biases = type == "llama" && config.flag("mlp_bias", false);
  if (type == "mistral") config.require("attention_bias", false);
  if (type == "qwen2") config.require("use_mrope", false);
  return {.attention = {.heads = heads,
                        .kv_heads = folder.divisor("num_key_value_heads", usual_kv_heads, heads),
                        .head_dim = head_dim,
                        .bias = has_biases || type == "qwen2",
                        .output_bias = has_biases,
                        .causal = true},
          .feed_forward = {.hidden = config.size("intermediate_size"),
                           .activation = folder.activation("hidden_act", config.text("hidden_act", "silu")),
                           .gated = true,
                           .bias = has_mlp_biases},
          .norm = {.kind = NormKind::rms, .epsilon = config.number("rms_norm_eps", 1e-6)},
          .norm_first = true};
}

}  // namespace attile::detail

namespace attile::inline ATTILE_BUILD {

inline LanguageModel load_llama(const std::filesystem::path& path, const LoadOptions& options = {}) {
  detail::Folder folder("load_llama", path, options, {"LlamaForCausalLM", "MistralForCausalLM", "Qwen2ForCausalLM"});
  detail::Config& config = folder.config;
  const std::string type = config.text("model_type");
  if (type != "mistral" && type != "qwen2") config.require("model_type", "llama");
  config.require("is_causal", true);
  config.require("is_encoder_decoder", false);
  config.ignore({"is_decoder"});
  const Index width = config.size("hidden_size");
  const Index max_positions = config.size("max_position_embeddings");
  const bool tied = config.flag("tie_word_embeddings", false);
  const std::vector<Window> windows = detail::llama_windows(config, type, folder.layers("num_hidden_layers", 32));
  BlockConfig block = detail::llama_block(folder, type, width);
  block.attention.rope = detail::read_rope(config, max_positions, folder.ignored());

  LanguageModel model;
  model.context_length = detail::scaled_context(block.attention.rope->scaling, max_positions);
  model.end_ids = folder.token_ids("eos_token_id", type == "qwen2" ? std::vector<Index>{} : std::vector<Index>{2});
  model.words = Embedding(config.size("vocab_size"), width, uninitialized);
  model.decoder.final_norm = Norm(width, block.norm, uninitialized);
  folder.accept_config();

  StateDict& state = folder.state;
  const std::string body = folder.prefix("model.");
  model.head = folder.read_words(model.words, {body + "embed_tokens.weight"}, "lm_head.weight", tied);
  for (const Window& window : windows) {
    block.attention.window = window;
    const std::string at = body + "layers." + std::to_string(model.decoder.depth());
    Block& layer = model.decoder.layers.emplace_back(BlockKind::encoder, width, block, uninitialized);
    state.read(layer.attention_norm, at + ".input_layernorm");
    state.read(layer.attention.query, at + ".self_attn.q_proj");
    state.read(layer.attention.key, at + ".self_attn.k_proj");
    state.read(layer.attention.value, at + ".self_attn.v_proj");
    state.read(layer.attention.output, at + ".self_attn.o_proj");
    state.read(layer.feed_forward_norm, at + ".post_attention_layernorm");
    state.read(*layer.feed_forward.gate, at + ".mlp.gate_proj");
    state.read(layer.feed_forward.up, at + ".mlp.up_proj");
    state.read(layer.feed_forward.down, at + ".mlp.down_proj");
    state.skip(at + ".self_attn.rotary_emb.inv_freq");  // older files store what the config implies
  }
  state.read(*model.decoder.final_norm, body + "norm");
  state.finish();
  return model;
}

}  // namespace attile::inline ATTILE_BUILD

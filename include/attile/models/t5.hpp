// T5 and Flan-T5: an encoder and a decoder with RMSNorm first, a relative bias, and neither biases nor a score scale.
#pragma once

#include "attile/models/language_model.hpp"

namespace attile::detail {

inline FeedForwardConfig t5_feed_forward(Folder& folder) {
  Config& config = folder.config;
  const std::string form = config.text("feed_forward_proj", "relu");
  const std::string_view gated = "gated-";
  std::string name = form.starts_with(gated) ? form.substr(gated.size()) : form;
  if (form == "gated-gelu") name = "gelu_new";  // as Transformers reads it
  const char* key = config.has("dense_act_fn") ? "dense_act_fn" : "feed_forward_proj";
  return {.hidden = config.size("d_ff", 2048),
          .activation = folder.activation(key, config.text("dense_act_fn", name.c_str())),
          .gated = config.flag("is_gated_act", form.starts_with(gated)),
          .bias = false};
}

inline void read_t5_stack(StateDict& state, Stack& stack, const std::string& name) {
  for (std::size_t i = 0; i < stack.depth(); ++i) {
    Block& layer = stack.layers[i];
    const std::string at = name + ".block." + std::to_string(i) + ".layer.";
    const auto read_attention = [&](MultiHeadAttention& attention, const char* part) {
      state.read(attention.query, at + part + ".q");
      state.read(attention.key, at + part + ".k");
      state.read(attention.value, at + part + ".v");
      state.read(attention.output, at + part + ".o");
    };
    state.read(layer.attention_norm, at + "0.layer_norm");
    read_attention(layer.attention, "0.SelfAttention");
    if (layer.cross_attention) {
      state.read(layer.cross_attention_norm, at + "1.layer_norm");
      read_attention(*layer.cross_attention, "1.EncDecAttention");
    }
    const std::string last = at + (layer.cross_attention ? "2" : "1");
    FeedForward& feed_forward = layer.feed_forward;
    state.read(layer.feed_forward_norm, last + ".layer_norm");
    if (feed_forward.gate) state.read(*feed_forward.gate, last + ".DenseReluDense.wi_0");
    state.read(feed_forward.up, last + (feed_forward.gate ? ".DenseReluDense.wi_1" : ".DenseReluDense.wi"));
    state.read(feed_forward.down, last + ".DenseReluDense.wo");
  }
  state.read_float(stack.relative_bias->weight, name + ".block.0.layer.0.SelfAttention.relative_attention_bias.weight");
  state.read(*stack.final_norm, name + ".final_layer_norm");
}

}  // namespace attile::detail

namespace attile::inline ATTILE_BUILD {

inline LanguageModel load_t5(const std::filesystem::path& path, const LoadOptions& options = {}) {
  detail::Folder folder("load_t5", path, options, {"T5ForConditionalGeneration", "T5WithLMHeadModel"});
  detail::Config& config = folder.config;
  config.require("model_type", "t5");
  config.require("is_decoder", false);
  config.require("is_encoder_decoder", true);
  config.ignore({"n_positions"});  // relative positions have no limit
  const Index width = config.size("d_model", 512);
  const bool tied = config.flag("tie_word_embeddings", true);
  StackConfig stack;
  stack.layers = folder.layers("num_layers", 6);
  stack.layer.attention.heads = config.size("num_heads", 8);
  stack.layer.attention.head_dim = config.size("d_kv", 64);
  stack.layer.attention.bias = false;
  stack.layer.attention.scale = 1;
  stack.layer.feed_forward = detail::t5_feed_forward(folder);
  stack.layer.norm = {.kind = NormKind::rms, .epsilon = config.number("layer_norm_epsilon", 1e-6)};
  stack.layer.norm_first = true;
  stack.relative_bias = {config.size("relative_attention_num_buckets", 32),
                         config.size("relative_attention_max_distance", 128)};

  LanguageModel model;
  model.words = Embedding(config.size("vocab_size", 32128), width, uninitialized);
  model.encoder = Encoder(width, stack, uninitialized);
  stack.layers = folder.layers("num_decoder_layers", stack.layers);
  model.decoder = Stack(BlockKind::decoder, width, stack, uninitialized);
  if (config.flag("scale_decoder_outputs", tied)) model.logit_scale = 1 / std::sqrt(static_cast<float>(width));
  const std::vector<Index> start = folder.token_ids("decoder_start_token_id");
  model.start_id = start.empty() ? config.size("pad_token_id", 0, 0) : start[0];
  model.end_ids = folder.token_ids("eos_token_id", {1});
  folder.accept_config();

  model.head =
      folder.read_words(model.words, {"shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight"},
                        "lm_head.weight", tied);
  detail::read_t5_stack(folder.state, *model.encoder, "encoder");
  detail::read_t5_stack(folder.state, model.decoder, "decoder");
  folder.state.skip("decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight");  // stored, never used
  folder.state.finish();
  return model;
}

}  // namespace attile::inline ATTILE_BUILD

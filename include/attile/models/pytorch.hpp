// The modules of torch.nn, from their state dicts. Sizes and biases are read from the tensors; what a state dict does
// not hold, the caller gives. `name` is the module's path in the dict, or empty if the dict is the module's own.
#pragma once

#include "attile/models/state_dict.hpp"

namespace attile {

enum class NormOrder : std::uint8_t { after, first };  ///< PyTorch's norm_first = False and True

/// nhead, norm_first, activation and layer_norm_eps. There are no defaults, as a wrong one would load without error.
class TorchSettings {
 public:
  TorchSettings(Index heads, NormOrder order, Activation activation, double epsilon)
      : block_{{.heads = heads}, {.activation = activation}, {.epsilon = epsilon}, order == NormOrder::first} {}

  const BlockConfig& block() const { return block_; }

 private:
  BlockConfig block_;
};

namespace detail {

inline std::string torch_prefix(const std::string& name) { return name.empty() ? name : name + '.'; }

inline Norm read_torch_norm(StateDict& state, const std::string& name, Index width, NormConfig config) {
  config.bias = state.contains(name + ".bias");
  Norm norm(width, config, uninitialized);
  state.read(norm, name);
  return norm;
}

inline MultiHeadAttention read_torch_attention(StateDict& state, const std::string& at, AttentionConfig config) {
  check_positive("load_torch_attention", "heads", config.heads);
  const Index width = state.matrix_shape(at + "out_proj.weight")[0];
  const bool is_fused = !state.contains(at + "k_proj_weight");
  if (!is_fused) config.source_width = state.matrix_shape(at + "k_proj_weight")[1];
  config.bias = state.contains(at + "in_proj_bias");
  MultiHeadAttention attention(width, config, uninitialized);
  const std::array linears{&attention.query, &attention.key, &attention.value};
  for (std::size_t i = 0; i < linears.size(); ++i) {
    const StoredLayout third{.parts = 3, .part = Index(i)};
    if (is_fused) state.read(linears[i]->weight, at + "in_proj_weight", third);
    if (!is_fused) state.read(linears[i]->weight, at + "qkv"[i] + "_proj_weight");
    state.read(linears[i]->bias, at + "in_proj_bias", third);
  }
  state.read(attention.output, at + "out_proj");
  state.finish(at);
  return attention;
}

}  // namespace detail

/// torch.nn.MultiheadAttention, whose kdim and vdim must be equal.
inline MultiHeadAttention load_torch_attention(StateDict& state, const std::string& name, Index heads) {
  return detail::read_torch_attention(state, detail::torch_prefix(name), {.heads = heads});
}

/// torch.nn.TransformerEncoderLayer, or TransformerDecoderLayer, whose self-attention is made causal.
inline Block load_torch_layer(StateDict& state, const std::string& name, const TorchSettings& settings) {
  const std::string at = detail::torch_prefix(name);
  const bool is_decoder = state.has_prefix(at + "multihead_attn.");
  const auto [hidden, width] = state.matrix_shape(at + "linear1.weight");
  BlockConfig config = settings.block();
  config.attention.causal = is_decoder;
  config.feed_forward.hidden = hidden;
  config.feed_forward.bias = state.contains(at + "linear1.bias");

  Block layer;
  layer.norm_first = config.norm_first;
  layer.attention = detail::read_torch_attention(state, at + "self_attn.", config.attention);
  layer.attention_norm = detail::read_torch_norm(state, at + "norm1", width, config.norm);
  if (is_decoder) {
    layer.cross_attention = detail::read_torch_attention(state, at + "multihead_attn.", settings.block().attention);
    layer.cross_attention_norm = detail::read_torch_norm(state, at + "norm2", width, config.norm);
  }
  layer.feed_forward = FeedForward(width, config.feed_forward, uninitialized);
  state.read(layer.feed_forward.up, at + "linear1");
  state.read(layer.feed_forward.down, at + "linear2");
  layer.feed_forward_norm = detail::read_torch_norm(state, at + (is_decoder ? "norm3" : "norm2"), width, config.norm);
  state.finish(at);
  return layer;
}

/// torch.nn.TransformerEncoder or TransformerDecoder. A final norm is taken to be a LayerNorm like the layers'.
inline Stack load_torch_stack(StateDict& state, const std::string& name, const TorchSettings& settings) {
  const std::string at = detail::torch_prefix(name);
  Stack stack;
  const auto next = [&] { return at + "layers." + std::to_string(stack.depth()); };
  do {
    stack.layers.push_back(load_torch_layer(state, next(), settings));
  } while (state.has_prefix(next() + '.'));
  if (state.contains(at + "norm.weight")) {
    stack.final_norm = detail::read_torch_norm(state, at + "norm", stack.width(), settings.block().norm);
  }
  state.finish(at);
  return stack;
}

/// torch.nn.Transformer, as if called with a causal tgt_mask.
inline Transformer load_torch_transformer(StateDict& state, const std::string& name, const TorchSettings& settings) {
  const std::string at = detail::torch_prefix(name);
  Transformer model({}, uninitialized);
  static_cast<Stack&>(model.encoder) = load_torch_stack(state, at + "encoder", settings);
  static_cast<Stack&>(model.decoder) = load_torch_stack(state, at + "decoder", settings);
  state.finish(at);
  return model;
}

}  // namespace attile

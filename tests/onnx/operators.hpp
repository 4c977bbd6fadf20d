// ONNX's Attention and RotaryEmbedding operators, through attile's public interface.
#pragma once

#include "node.hpp"

namespace attile::onnx {

/// `earlier`, and then `later` along the last axis but one.
template <class T>
Tensor<T, 4> joined(const View<const T, 4>& earlier, const View<const T, 4>& later) {
  const Index split = earlier.shape(2), tokens = split + later.shape(2);
  Tensor<T, 4> all({later.shape(0), later.shape(1), tokens, later.shape(3)});
  copy(all.slice(2, 0, split), earlier);
  copy(all.slice(2, split, tokens), later);
  return all;
}

/// ONNX lets a mask end before the keys do, and hides the rest.
template <class T>
Tensor<T, 4> padded(const View<const T, 4>& mask, Index keys, T hidden) {
  Tensor<T, 4> whole = full<T>({mask.shape(0), mask.shape(1), mask.shape(2), keys}, hidden);
  copy(whole.slice(3, 0, mask.shape(3)), mask);
  return whole;
}

/// softmax_precision has no counterpart: the softmax is always in float, or in double for double inputs.
template <class T>
Options attention_options(const Node& node, Index queries, Index keys) {
  Options options;
  options.causal = node.attribute("is_causal", false);
  options.softcap = node.attribute("softcap", 0.0);
  if (node.has("scale")) options.scale = node.attribute("scale", 0.0);

  const auto side = [&](const char* name) {
    const auto size = node.attribute<Index>(name, -1);
    return size == -1 ? Window::unbounded : size;
  };
  options.window = Window::between(side("left_window_size"), side("right_window_size"));

  // Query 0 follows the past keys, or the last query sits at the last real key. With neither, the corner is top-left.
  if (node.has("nonpad_kv_seqlen")) {
    for (const Index length : node["nonpad_kv_seqlen"].load<Index, 1>()) {
      options.key_lengths.push_back(length);
      options.query_offsets.push_back(length - queries);
    }
  } else {
    options.query_offsets = {node.has("past_key") ? node["past_key"].shape()[2] : 0};
  }

  if (node.has("attn_mask") && node["attn_mask"].type() == StoredType::boolean) {
    options.mask = padded(node.lifted<bool>("attn_mask"), keys, false);
  } else if (node.has("attn_mask")) {
    options.bias = padded(node.lifted<T>("attn_mask"), keys, -std::numeric_limits<T>::infinity());
  }
  return options;
}

template <class T>
Tensor<T, 4> qk_matmul_output(int mode, const View<const T, 4>& q, const auto& k, Options options) {
  if (mode == 3) return attention_weights(q, k, options);
  if (mode == 2) return attention_scores(q, k, options, ScoreStage::masked);
  options.key_lengths = {};  // before the mask, ONNX shows the padding's scores too
  return attention_scores(q, k, options, mode == 1 ? ScoreStage::capped : ScoreStage::scaled);
}

template <class T, class KV>
void run_attention(Node& node) {
  const View<const T, 4> q = node.heads<T>("Q", "q_num_heads");
  const auto with_past = [&](const char* past, const char* name) {
    const View<const KV, 4> fresh = node.heads<KV>(name, "kv_num_heads");
    return node.has(past) ? joined(node.lifted<KV>(past), fresh) : Tensor<KV, 4>(fresh);
  };
  const Tensor<KV, 4> k = with_past("past_key", "K"), v = with_past("past_value", "V");
  const Options options = attention_options<T>(node, q.shape(2), k.shape(2));

  node.set_heads("Y", attention(q, k, v, options), "Q");
  if (node.wants("present_key")) node.set_output("present_key", k);
  if (node.wants("present_value")) node.set_output("present_value", v);
  if (node.wants("qk_matmul_output")) {
    node.set_output("qk_matmul_output", qk_matmul_output(node.attribute("qk_matmul_output_mode", 0), q, k, options));
  }
}

template <class T>
void run_rotary_embedding(Node& node) {
  RopeOptions options{.interleaved = node.attribute("interleaved", false),
                      .rotary_dim = node.attribute<Index>("rotary_embedding_dim", 0)};
  if (node.has("position_ids")) {
    options.positions = node["position_ids"].load<Index, 2>();
    options.cos = node["cos_cache"].view<T, 2>();
    options.sin = node["sin_cache"].view<T, 2>();
  } else {
    options.cos = node["cos_cache"].view<T, 3>();
    options.sin = node["sin_cache"].view<T, 3>();
  }
  node.set_heads("Y", rope(node.heads<T>("X", "num_heads"), options), "X");
}

}  // namespace attile::onnx

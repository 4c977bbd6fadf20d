// ONNX's LinearAttention operator, through attile's public interface.
#pragma once

#include "attile/variants/linear/recurrence.hpp"
#include "node.hpp"

namespace attile::onnx {

/// The update rule follows from which gates there are, which conformance_test.py holds to the attribute.
/// chunk_size is a hint that changes no result.
template <class T>
void run_linear_attention(Node& node) {
  const auto own_heads = node.attribute<Index>("v_num_heads", 0);
  const char* const v_heads = own_heads > 0 ? "v_num_heads" : "kv_num_heads";
  const View<const T, 4> q = node.heads<T>("query", "q_num_heads"), k = node.heads<T>("key", "kv_num_heads"),
                         v = node.heads<T>("value", v_heads);
  const Index batch = v.shape(0), heads = v.shape(1), tokens = v.shape(2);

  const auto run = [&](Index first, Index end, const View<float, 4>& state) {
    UpdateRule rule{.delta = node.has("beta")};
    if (node.has("decay")) rule.log_decay = node.heads<T>("decay", v_heads).slice(2, first, end);
    if (node.has("beta")) rule.rate = node["beta"].view<T, 3>().transpose().slice(2, first, end);
    RecurrenceOptions options{.state = state};
    if (const double scale = node.attribute("scale", 0.0); scale != 0) options.scale = scale;
    return linear_recurrence(q.slice(2, first, end), k.slice(2, first, end), v.slice(2, first, end), rule, options);
  };
  const auto set_state = [&](const char* name, const auto& state) {
    const bool is_wide = node.has("past_state") && node["past_state"].type() == StoredType::float32;
    is_wide ? node.set_output(name, state) : node.set_output(name, state.template cast<T>());
  };

  Tensor<float, 4> past = node.has("past_state") ? node["past_state"].load<float, 4>()
                                                 : zeros<float>({batch, heads, k.shape(3), v.shape(3)});
  Tensor<float, 4> present = past;
  node.set_heads("output", run(0, tokens, present), "query");
  set_state("present_state", present);
  if (!node.wants("states")) return;

  // The state after each token is what decoding leaves behind.
  Tensor<float, 5> states({batch, tokens, heads, k.shape(3), v.shape(3)});
  for (Index token = 0; token < tokens; ++token) {
    run(token, token + 1, past);
    detail::copy_elements(states.select(1, token), past.view());
  }
  set_state("states", states);
}

}  // namespace attile::onnx

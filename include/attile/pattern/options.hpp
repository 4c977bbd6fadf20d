// Everything that an attention call can be asked to do.
#pragma once

#include <optional>
#include <vector>

#include "attile/pattern/block_mask.hpp"
#include "attile/pattern/dense.hpp"
#include "attile/pattern/dropout.hpp"
#include "attile/pattern/products.hpp"
#include "attile/pattern/score_rule.hpp"
#include "attile/pattern/window.hpp"
#include "attile/runtime/executor.hpp"

namespace attile {

/// All options combine. Scores go through: scale, softcap, clip, score_rule, biases, masks, softmax, dropout.
/// Query i sits at position i + max(0, key_length - query_length), and key j at position j.
struct Options {
  /// A query sees no key after its own position.
  bool causal = false;
  Window window = {};
  /// How many of a sequence's first real keys are exempt from `causal`: one value, or one for each sequence.
  std::vector<Index> prefix_lengths = {};

  /// For each sequence, where its real keys end.
  std::vector<Index> key_lengths = {};
  /// For each sequence, where its real queries end. Later rows of the output are zeros.
  std::vector<Index> query_lengths = {};
  /// For each sequence, where its real keys start: the size of its left padding.
  std::vector<Index> key_starts = {};
  /// The sequences lie end to end along the token axis of a batch of 1. Either list of lengths stands in for a
  /// missing other. Every other option, and the weights' shape, is as for the same sequences padded to the longest.
  bool packed = false;
  /// The position of query 0, of either sign: one value, or one for each sequence.
  std::vector<Index> query_offsets = {};

  Mask mask = {};
  BlockMask block_mask = {};
  Bias bias = {};
  /// For each head, minus slope times |position - key| is added.
  std::vector<float> alibi_slopes = {};
  ScoreRule score_rule = {};
  /// For each head, one more logit in the softmax, with no value.
  std::vector<float> sinks = {};

  /// Any finite number; 1 / sqrt(dim) by default.
  std::optional<double> scale = {};
  /// Divides the scale.
  double temperature = 1;
  /// Scores become softcap * tanh(score / softcap); 0 for none.
  double softcap = 0;
  /// Scores are clamped to [-clip, clip]; 0 for none.
  double clip = 0;
  Dropout dropout = {};
  /// int16_products() trades some precision for speed.
  Products products = {};

  /// At most this many threads; 0 for the default.
  int threads = 0;
  /// The host's pool. With one, ours never starts.
  Executor* executor = nullptr;
};

}  // namespace attile

// What the calls of the linear family take beside q, k and v.
#pragma once

#include <optional>
#include <vector>

#include "attile/kernels/recurrence/feature_map.hpp"
#include "attile/pattern/dense.hpp"
#include "attile/runtime/executor.hpp"

namespace attile {

/// A number for each token of each head: q's axes without the last. A decay may keep that one too. Axes of size 1
/// broadcast, and the element type need not be q's. It borrows a view or a named array, and keeps a temporary Tensor.
class Gate : public detail::DenseOption {
 public:
  Gate() = default;
  template <Viewable X>
  requires Element<ScalarOf<X>> Gate(X&& gate)  // NOLINT(bugprone-forwarding-reference-overload): not Viewable itself
      : DenseOption(view_of(gate)), rank_(rank_of<X>) {}
  template <Element T, std::size_t Rank>
  Gate(Tensor<T, Rank>&& gate) : DenseOption(std::move(gate)), rank_(Rank) {}

  std::size_t rank() const { return rank_; }

 private:
  std::size_t rank_ = 0;
};

/// Borrows an array that a call starts from, and leaves as it is after the last token. Zeros start a sequence.
class StateRef {
 public:
  StateRef() = default;
  template <Writable X>
  requires Element<ScalarOf<X>> StateRef(X&& state)  // NOLINT(bugprone-forwarding-reference-overload): as above
      : view_(view_of(state)), rank_(rank_of<X>) {}

  explicit operator bool() const { return static_cast<bool>(view_); }
  const detail::AnyView& any_view() const { return view_; }
  std::size_t rank() const { return rank_; }

 private:
  detail::AnyView view_;
  std::size_t rank_ = 0;
};

/// How each token changes a head's state S, which is [dim, value_dim]:
///
///   S = diag(exp(log_decay)) S,  then  S += k (rate * (v - S^T k))^T,  or without `delta`,  S += k (rate * v)^T
struct UpdateRule {
  /// At most 0 for a state that fades; -inf forgets it. By default 0.
  Gate log_decay = {};
  /// By default 1.
  Gate rate = {};
  bool delta = false;
};

struct RecurrenceOptions {
  /// Applied to each query and key first.
  FeatureMap feature_map = FeatureMap::identity;
  /// Multiplies the output. By default 1 / sqrt(dim), and 1 for selective_scan.
  std::optional<double> scale = {};
  /// For each sequence, where its real tokens end. Later ones leave the state alone, and their output is zeros.
  std::vector<Index> lengths = {};
  /// [batch, v's heads, dim, value_dim], in q's rank.
  StateRef state = {};
  /// At most this many threads; 0 for the default.
  int threads = 0;
  /// The host's pool. With one, ours never starts.
  Executor* executor = nullptr;
};

struct LinearAttentionOptions {
  /// A query sees no later key. There must then be as many of each; earlier keys are in `state`.
  bool causal = false;
  FeatureMap feature_map = FeatureMap::elu_plus_one;
  /// Divides each output by the sum of its weights, plus epsilon.
  bool normalize = true;
  double epsilon = 1e-6;
  /// For each sequence, where its real keys end, and its real queries. If causal, either stands for both.
  std::vector<Index> key_lengths = {};
  std::vector<Index> query_lengths = {};
  /// [batch, v's heads, dim, value_dim], in q's rank.
  StateRef state = {};
  /// The normaliser's part of the state: [batch, k's heads, dim].
  StateRef key_sums = {};
  int threads = 0;
  Executor* executor = nullptr;
};

}  // namespace attile

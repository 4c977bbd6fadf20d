// The queries x keys matrix itself, for looking at.
#pragma once

#include "attile/attention/arguments.hpp"
#include "attile/attention/run.hpp"
#include "attile/pattern/score_stage.hpp"

namespace attile::detail::inline ATTILE_BUILD {

/// The options that act up to a stage.
inline Options up_to(ScoreStage stage, Options options) {
  if (stage < ScoreStage::masked) {
    options.causal = false;
    options.window = {};
    options.mask = {};
    options.block_mask = {};
  }
  if (stage < ScoreStage::biased) {
    options.score_rule = {};
    options.bias = {};
    options.alibi_slopes.clear();
  }
  if (stage < ScoreStage::capped) options.softcap = options.clip = 0;
  return options;
}

/// Weights, or else scores up to `stage`.
template <class Q, class K>
auto score_matrix(const char* function, const Q& q, const K& k, const Options& options,
                  std::optional<ScoreStage> stage) {
  check_types<Q, K>();
  using T = ScalarOf<Q>;
  constexpr std::size_t rank = rank_of<Q>;
  const Input<Q> queries(q);
  const Input<K> keys(k);
  const FloatModeScope mode(Subnormals::kept);
  const Extents extents = check_attention(function, queries.view(), keys.view(), {}, options);
  const Shape<4> whole{extents.sequences, extents.heads, extents.queries, extents.keys};
  if (rank < 4 && extents.sequences != 1) {
    fail(function, {"packed sequences give ", whole, ", so q ", queries.view().shape(), " and k must have rank 4"});
  }
  Shape<rank> shape{};
  std::copy(whole.end() - rank, whole.end(), shape.begin());
  auto out = make_like<Q>(shape);
  if (!options.key_lengths.empty() || !options.query_lengths.empty() || !options.key_starts.empty()) {
    std::fill_n(out.data(), out.size(), stage == ScoreStage::masked ? T(minus_infinity<Accumulator<T>>()) : T(0));
  }
  const Options acting = up_to(stage.value_or(ScoreStage::masked), options);
  // Each panel of queries would gather strided keys anew. A copy of them is then smaller than the result.
  const bool gathers = !AnyView(keys.view()).has_dense_rows() && extents.queries >= keys.view().shape(rank - 1);
  const auto gathered = gathers ? Tensor<ScalarOf<K>, rank>(keys.view()) : Tensor<ScalarOf<K>, rank>();
  const AnyView key_rows = gathers ? view_of(gathered) : keys.view();
  run_scores<Accumulator<T>, ScalarOf<K>>(make_job(view_of(out), queries.view(), {key_rows}, {}, acting), extents,
                                          !stage);
  return out;
}

}  // namespace attile::detail::inline ATTILE_BUILD

namespace attile::inline ATTILE_BUILD {

/// [batch, heads, queries, keys]: what attention multiplies the values by, after dropout. Hidden pairs are zeros.
template <Array Q, Array K>
auto attention_weights(const Q& q, const K& k, const Options& options = {}) {
  return detail::score_matrix("attention_weights", q, k, options, std::nullopt);
}

/// [batch, heads, queries, keys]: the scores after a stage. Before the last stage, padding is zeros.
template <Array Q, Array K>
auto attention_scores(const Q& q, const K& k, const Options& options = {}, ScoreStage stage = ScoreStage::masked) {
  return detail::score_matrix("attention_scores", q, k, options, stage);
}

}  // namespace attile::inline ATTILE_BUILD

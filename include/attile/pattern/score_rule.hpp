// The caller's own change to each score, as FlexAttention's score_mod.
#pragma once

#include <memory>

#include "attile/runtime/compiler.hpp"
#include "attile/runtime/isa.hpp"
#include "attile/tensor/element.hpp"

namespace attile {

/// Holds a copy of rule(score, batch, head, query, key) -> score. The indices are ints, which lets the compiler
/// vectorise the rule; it is compiled for each instruction set. Returning -inf hides the key. It is called from many
/// threads, with real indices only, and also for some hidden pairs, whose results are dropped.
class ScoreRule {
 public:
  /// Rows of scores, `step` apart, for the same consecutive keys.
  struct Run {
    int batch;
    const std::int32_t *heads, *queries;
    int rows, first_key, keys, step;
  };

  ScoreRule() = default;
  template <std::invocable<float, int, int, int, int> Rule>
  ScoreRule(Rule rule)
      : rule_(std::make_shared<Rule>(std::move(rule))),
        on_floats_(loops<Rule, float>.data()),
        on_doubles_(loops<Rule, double>.data()) {}

  explicit operator bool() const { return rule_ != nullptr; }

  double operator()(double score, Index batch, Index head, Index query, Index key) const {
    const std::array<std::int32_t, 2> row{std::int32_t(head), std::int32_t(query)};
    apply(Isa::portable, &score, {int(batch), row.data(), row.data() + 1, 1, int(key), 1, 0});
    return score;
  }

  void apply(Isa isa, float* scores, const Run& run) const { on_floats_[int(isa)](rule_.get(), scores, run); }
  void apply(Isa isa, double* scores, const Run& run) const { on_doubles_[int(isa)](rule_.get(), scores, run); }

 private:
  template <class Real>
  using Loop = void (*)(const void*, Real*, Run);

  ATTILE_ALLOW_NARROWING_BEGIN  // a rule over floats may be given doubles
      template <class Rule, class Real>
      ATTILE_INLINE static void loop(const void* erased, Real* __restrict scores, Run run) {
    const Rule& rule = *static_cast<const Rule*>(erased);
    constexpr int chunk = 16;  // g++ -O2 vectorises only a loop of known length
    for (int row = 0; row < run.rows; ++row, scores += run.step) {
      const int head = run.heads[row];
      const int query = run.queries[row];
      Real* next = scores;
      int key = run.first_key;
      int left = run.keys;
      for (; left >= chunk; left -= chunk, key += chunk, next += chunk) {
        for (int i = 0; i < chunk; ++i) next[i] = Real(rule(next[i], run.batch, head, query, key + i));
      }
      for (int i = 0; i < left; ++i) next[i] = Real(rule(next[i], run.batch, head, query, key + i));
    }
  }
  ATTILE_ALLOW_NARROWING_END

  template <class Rule, class Real>
  ATTILE_FLATTEN static void portable(const void* rule, Real* __restrict scores, Run run) {
    loop<Rule>(rule, scores, run);
  }
  template <class Rule, class Real>
  ATTILE_FLATTEN ATTILE_AVX2 static void avx2(const void* rule, Real* __restrict scores, Run run) {
    loop<Rule>(rule, scores, run);
  }
  template <class Rule, class Real>
  ATTILE_FLATTEN ATTILE_AVX512 static void avx512(const void* rule, Real* __restrict scores, Run run) {
    loop<Rule>(rule, scores, run);
  }
  template <class Rule, class Real>
  static constexpr std::array<Loop<Real>, 3> loops{portable<Rule, Real>, avx2<Rule, Real>, avx512<Rule, Real>};

  std::shared_ptr<const void> rule_;
  const Loop<float>* on_floats_ = nullptr;  // one for each Isa
  const Loop<double>* on_doubles_ = nullptr;
};

}  // namespace attile

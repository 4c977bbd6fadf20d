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
  /// Consecutive keys of one query.
  struct Run {
    int batch, head, query, first_key, keys;
  };

  ScoreRule() = default;
  template <std::invocable<float, int, int, int, int> Rule>
  ScoreRule(Rule rule)
      : rule_(std::make_shared<Rule>(std::move(rule))),
        on_floats_(loops<Rule, float>.data()),
        on_doubles_(loops<Rule, double>.data()) {}

  explicit operator bool() const { return rule_ != nullptr; }

  double operator()(double score, Index batch, Index head, Index query, Index key) const {
    apply(Isa::portable, &score, {int(batch), int(head), int(query), int(key), 1});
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
    for (; run.keys >= chunk; run.keys -= chunk, run.first_key += chunk, scores += chunk) {
      for (int i = 0; i < chunk; ++i)
        scores[i] = Real(rule(scores[i], run.batch, run.head, run.query, run.first_key + i));
    }
    for (int i = 0; i < run.keys; ++i)
      scores[i] = Real(rule(scores[i], run.batch, run.head, run.query, run.first_key + i));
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

// The caller's own change to each score, as FlexAttention's score_mod.
#pragma once

#include <cstring>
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
  /// Lines of scores, `step` apart. Along each, either the keys count up and the line is one head and query, or
  /// the queries count up and the line is one key. Scores are multiplied by `scale` first.
  struct Run {
    bool along_queries;
    int batch;
    const std::int32_t *heads, *queries;  ///< of each line, or if along queries, of the first score
    int first_key, lines, length, step;
    double scale;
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
    apply(Isa::portable, &score, {false, int(batch), row.data(), row.data() + 1, int(key), 1, 1, 0, 1});
    return score;
  }

  void apply(Isa isa, float* scores, const Run& run) const { on_floats_[int(isa)](rule_.get(), scores, run); }
  void apply(Isa isa, double* scores, const Run& run) const { on_doubles_[int(isa)](rule_.get(), scores, run); }

 private:
  template <class Real>
  using Loop = void (*)(const void*, Real*, Run);

  ATTILE_ALLOW_NARROWING_BEGIN  // a rule over floats may be given doubles
      template <bool AlongQueries, class Rule, class Real>
      ATTILE_INLINE static void lines(const Rule& rule, Real* __restrict scores, const Run& run) {
    constexpr int chunk = 16;  // g++ -O2 vectorises only a loop of known length
    constexpr int query_step = AlongQueries ? 1 : 0;
    constexpr int key_step = 1 - query_step;
    const auto scale = Real(run.scale);
    for (int line = 0; line < run.lines; ++line, scores += run.step) {
      const int head = run.heads[line * key_step];
      const int query = run.queries[line * key_step];
      const int key = run.first_key + line * query_step;
      Real* next = scores;
      int first = 0;
      for (; first + chunk <= run.length; first += chunk, next += chunk) {
        Real changed[chunk];  // stores to it cannot alias what the rule has captured
        for (int i = 0; i < chunk; ++i) {
          changed[i] = Real(
              rule(next[i] * scale, run.batch, head, query + (first + i) * query_step, key + (first + i) * key_step));
        }
        std::memcpy(next, changed, sizeof changed);
      }
      for (int i = first; i < run.length; ++i) {
        scores[i] = Real(rule(scores[i] * scale, run.batch, head, query + i * query_step, key + i * key_step));
      }
    }
  }
  ATTILE_ALLOW_NARROWING_END

  template <class Rule, class Real>
  ATTILE_INLINE static void loop(const void* erased, Real* __restrict scores, const Run& run) {
    const Rule& rule = *static_cast<const Rule*>(erased);
    run.along_queries ? lines<true>(rule, scores, run) : lines<false>(rule, scores, run);
  }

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

// An attention call whose element types and layouts are run-time values, so that one test covers them all.
#pragma once

#include <functional>

#include "attile/pattern/options.hpp"
#include "attile/pattern/score_stage.hpp"
#include "guarded.hpp"
#include "support/backends.hpp"
#include "support/compare.hpp"
#include "support/executor.hpp"

namespace attile::test {

inline constexpr double inf = std::numeric_limits<double>::infinity();
inline constexpr double nan = std::numeric_limits<double>::quiet_NaN();

struct Format {
  const char* name;
  ElementType query, key;  // the output has the first, and the values the second
};

inline constexpr std::array<Format, 6> formats{{
    {"float", ElementType::float32, ElementType::float32},
    {"double", ElementType::float64, ElementType::float64},
    {"bf16", ElementType::bfloat16, ElementType::bfloat16},
    {"f16", ElementType::float16, ElementType::float16},
    {"float over bf16", ElementType::float32, ElementType::bfloat16},
    {"float over f16", ElementType::float32, ElementType::float16},
}};

/// Calls visit(T{}) for the T that `type` names.
template <class Visit>
auto with_type(ElementType type, const Visit& visit) {
  if (type == ElementType::float32) return visit(float{});
  if (type == ElementType::float64) return visit(double{});
  return type == ElementType::bfloat16 ? visit(bf16{}) : visit(f16{});
}

struct Sizes {
  Index batch = 1, heads = 1, kv_heads = heads, queries = 1, keys = 1, dim = 16, value_dim = dim;
};

using Doubles = Tensor<double, 4>;

struct Merged {
  Doubles output;
  Tensor<double, 3> log_sum_exp;
};

/// Each call rounds Q, K and V to the format, lays them out between guard pages, and widens its result.
struct Problem {
  Format format;
  Sizes sizes;
  Doubles q, k, v;
  Options options;
  Layout q_layout, k_layout, v_layout, out_layout;
  std::vector<std::shared_ptr<Pages>> borrowed;  ///< the memory of the options' mask and bias

  /// Standard normal inputs that the format holds exactly.
  Problem(const Format& types, const Sizes& shape, Options chosen = {}, std::uint64_t seed = 1);

  Doubles output() const;
  Doubles weights() const;
  Doubles scores(ScoreStage stage = ScoreStage::masked) const;
  /// From one state for each slice of the keys between the cuts, which ascend.
  Merged merged(const std::vector<Index>& cuts = {}) const;

  /// The tolerance of an output made of terms of this size.
  Tolerance tolerance(double magnitude) const;
  std::string description() const;
};

/// Calls call(q, k, v) with guarded views in the problem's types.
template <class Call>
auto with_inputs(const Problem& p, const Call& call) {
  const auto run = [&]<class Q, class KV>(Q, KV) {
    const Guarded<Q> q(p.q, p.q_layout);
    const Guarded<KV> k(p.k, p.k_layout), v(p.v, p.v_layout);
    return call(q.view, k.view, v.view);
  };
  if (p.format.query == p.format.key) return with_type(p.format.key, [&](auto type) { return run(type, type); });
  return p.format.key == ElementType::bfloat16 ? run(float{}, bf16{}) : run(float{}, f16{});
}

/// The numbers that a call is given: rounded, and repeated along any axis of stride 0.
Doubles as_given(ElementType type, const Doubles& values, const Layout& layout);

/// What float64 gives for a problem's rounded inputs, and how far from it rounding can take a result.
class Oracle {
 public:
  explicit Oracle(const Problem& problem);

  testing::AssertionResult accepts_output(const Doubles& actual) const;
  testing::AssertionResult accepts(const Merged& actual) const;
  testing::AssertionResult accepts_weights(const Doubles& actual) const;
  testing::AssertionResult accepts_scores(const Doubles& actual, ScoreStage stage) const;

  /// The relative error that rounding the scores can give a weight.
  double score_error() const { return score_error_; }

 private:
  Tolerance final_rounding() const;

  const Problem& problem_;
  Doubles q_, k_, output_;
  Tensor<double, 3> log_sum_exp_;
  std::vector<double> output_allowance_;
  double accumulator_epsilon_;
  double score_error_;
};

/// Compares the output with float64's on every back end.
void expect_right_output(const Problem& problem);

/// Calls body(problem) on every back end and format.
void for_each_format(const Sizes& sizes, const std::function<void(Problem&)>& body);

/// The same, for sizes that take each path through the kernels. All have 2 sequences, 4 heads on 2 K/V heads, at least
/// 2 queries, and more keys than queries, at least 150.
void for_each_path(const std::function<void(Problem&)>& body);

/// Sets each element of a view to value(index).
void fill(const View<double, 4>& view, const std::function<double(const Shape<4>&)>& value);
void fill(const View<double, 4>& view, double value);

/// A mask of this shape that is true where rule(batch, head, query, key) is.
Tensor<bool, 4> mask_from(const Shape<4>& shape, const std::function<bool(Index, Index, Index, Index)>& rule);

using Visible = std::function<bool(Index query, Index key)>;

/// Each way to state an arbitrary pattern.
std::vector<std::pair<const char*, Options>> spellings(const Sizes& sizes, const Visible& visible);

void set_keys(Problem& p, const std::function<bool(Index)>& chosen, double key, double value);

/// Makes the score of key j scale * factor(j) for every query. The scale lets half types reach any size.
void set_scores(Problem& p, double scale, const std::function<double(Index)>& factor);

}  // namespace attile::test

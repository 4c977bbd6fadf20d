// Under -ffast-math, masks still hide, empty rows are still zero, and the error bound holds.
#include "causal_problem.hpp"
#include "support/errors.hpp"

namespace attile::test {
namespace {

/// A value that the compiler cannot see, and so cannot assume to be finite.
float from_bits(std::uint32_t bits) {
  const volatile std::uint32_t hidden = bits;
  return std::bit_cast<float>(std::uint32_t{hidden});
}
float quiet_nan() { return from_bits(0x7FC0'0000); }
float minus_infinity() { return from_bits(0xFF80'0000); }

TEST(FastMath, TheErrorBoundHolds) {
  for_each_causal_problem([](const CausalProblem& p) {
    for (const double softcap : {0.0, 2.0}) {
      EXPECT_TRUE(is_close(attention(p.q, p.k, p.v, {.causal = true, .softcap = softcap}), p.answer(softcap),
                           tolerance<float>(1, 8)));
    }
  });
}

TEST(FastMath, MasksHideNanAndEmptyRowsAreZero) {
  for_each_causal_problem([](CausalProblem p) {
    // Query 0 sees nothing, and no query sees key 70.
    Tensor<bool, 4> mask({1, 1, p.q.shape(0), p.k.shape(0)});
    Tensor<float, 4> bias(mask.shape());
    detail::for_each_index(mask.shape(), [&](const Shape<4>& at) {
      mask(at) = at[2] > 0 && at[3] != 70;
      if (!mask(at)) bias(at) = minus_infinity();
    });
    const Tensor<float, 2> clean = attention(p.q, p.k, p.v, {.mask = mask});
    EXPECT_TRUE(is_close(clean[0], zeros<float>({16}), exact));
    p.k[70].fill(quiet_nan());
    p.v[70].fill(quiet_nan());
    for (const Options& options : {Options{.mask = mask}, Options{.bias = bias}}) {
      EXPECT_TRUE(is_close(attention(p.q, p.k, p.v, options), clean));
      const auto state = attention_state(p.q, p.k, p.v, options);
      const auto twice = merge(state, state);
      const Tensor<float, 4> merged = twice.output();
      EXPECT_TRUE(is_close(merged[0][0], clean));
      EXPECT_TRUE(detail::is_minus_infinity(twice.log_sum_exp()(0, 0, 0)));
      const Tensor<float, 2> weights = attention_weights(p.q, p.k, options);
      EXPECT_TRUE(is_close(weights.select(1, 70), zeros<float>({p.q.shape(0)}), exact));
      EXPECT_TRUE(is_close(weights[0], zeros<float>({p.k.shape(0)}), exact));
    }
  });
}

TEST(FastMath, AVisibleNanStillShows) {
  for_each_causal_problem([](const CausalProblem& clean) {
    for (Tensor<float, 2> CausalProblem::*input : {&CausalProblem::k, &CausalProblem::v}) {
      CausalProblem p = clean;
      (p.*input)(p.k.shape(0) - 1, 0) = quiet_nan();
      const Tensor<float, 2> out = attention(p.q, p.k, p.v, {.causal = true});
      EXPECT_TRUE(detail::is_nan(out(p.q.shape(0) - 1, 0)));
      EXPECT_TRUE(detail::is_finite(out(p.q.shape(0) - 2, 0)));
    }
  });
}

TEST(FastMath, HugeScoresAndTheLowestBiasAreNumbers) {
  for_each_causal_problem([](CausalProblem p) {
    p.v.fill(3);
    const auto threes = full<float>({p.q.shape(0), 16}, 3);
    EXPECT_TRUE(is_close(attention(p.q, p.k, p.v, {.scale = 1e30}), threes));
    const auto lowest = full<float>({1, 1, 1, 1}, std::numeric_limits<float>::lowest());
    EXPECT_TRUE(is_close(attention(p.q, p.k, p.v, {.bias = lowest}), threes));
  });
}

TEST(FastMath, ANanOptionIsStillRefused) {
  const CausalProblem p(1, 1);
  EXPECT_TRUE(is_refused([&] { attention(p.q, p.k, p.v, {.scale = quiet_nan()}); }, {"scale"}));
  EXPECT_TRUE(is_refused([&] { attention(p.q, p.k, p.v, {.softcap = quiet_nan()}); }, {"softcap"}));
}

}  // namespace
}  // namespace attile::test

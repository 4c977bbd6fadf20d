// A call neither depends on the caller's floating-point environment nor changes it.
#include <cfenv>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

#include "workload.hpp"

namespace attile::test {
namespace {

/// The rounding mode, the exception flags, and whether subnormal numbers are flushed.
std::array<unsigned, 3> float_environment() {
#if defined(__x86_64__)
  const unsigned control = _mm_getcsr();
#else
  const volatile float tiny = 0x1p-140F;
  const unsigned control = tiny + tiny == 0;  // exact, so it raises no flag
#endif
  return {unsigned(std::fegetround()), unsigned(std::fetestexcept(FE_ALL_EXCEPT)), control};
}

class FloatMode : public testing::Test {
  void TearDown() override { std::fesetenv(FE_DFL_ENV); }
};

TEST_F(FloatMode, IsLeftAsItWasFound) {
  const Workloads work;
  const Options extreme{.causal = true, .sinks = {1, 2, 3, 4}, .scale = 1e3, .temperature = 0.3, .dropout = {0.1}};
  const Options throws{.score_rule = [](float, int, int, int, int) -> float { throw std::domain_error("rule"); }};
  for_each_backend([&] {
    for (const Workload* w : {&work.many, &work.few}) {
      const auto state = [&] { return attention_state(w->q, w->k, w->v, extreme); };
      const std::vector<std::pair<const char*, std::function<void()>>> calls{
          {"attention", [&] { attention(w->q, w->k, w->v, extreme); }},
          {"attention_weights", [&] { attention_weights(w->q, w->k); }},
          {"merge", [&] { merge(state(), state()).output(); }},
          {"log_sum_exp", [&] { state().log_sum_exp(); }},
          {"an exception", [&] { EXPECT_ANY_THROW(attention(w->q, w->k, w->v, throws)); }}};
      for (const auto& [name, call] : calls) {
        std::fesetround(FE_UPWARD);
        std::feclearexcept(FE_ALL_EXCEPT);
        const auto before = float_environment();
        call();
        EXPECT_EQ(float_environment(), before) << name;
      }
    }
  });
}

TEST_F(FloatMode, TheCallersRoundingChangesNoBit) {
  const Workloads work;
  const Options options{.causal = true, .sinks = {1, 2, 3, 4}, .temperature = 0.7, .softcap = 3.3, .dropout = {0.1}};
  for_each_backend([&] {
    for (const Workload* w : {&work.many, &work.few}) {
      const auto results = [&](int mode) {
        std::fesetround(mode);
        const auto state = attention_state(w->q, w->k, w->v, options);
        std::array both{attention(w->q, w->k, w->v, options), merge(state, state).output()};
        std::fesetround(FE_TONEAREST);
        return both;
      };
      const auto nearest = results(FE_TONEAREST);
      for (const int mode : {FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO}) {
        const auto directed = results(mode);
        EXPECT_TRUE(same_bits(directed[0], nearest[0]));
        EXPECT_TRUE(same_bits(directed[1], nearest[1])) << "after a merge";
      }
    }
  });
}

#if defined(__GLIBC__)
TEST_F(FloatMode, TheCallersTrapsDoNotFire) {
  const Workloads work;
  const Options rows_without_keys{.causal = true, .query_offsets = {-100}};
  for_each_backend([&] {
    for (const Workload* w : {&work.many, &work.few}) {
      const Tensor<float, 4> expected = attention(w->q, w->k, w->v, rows_without_keys);
      feenableexcept(FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW);
      const Tensor<float, 4> direct = attention(w->q, w->k, w->v, rows_without_keys);
      const auto state = attention_state(w->q, w->k, w->v, rows_without_keys);
      const Tensor<float, 4> merged = merge(state, state).output();
      const Tensor<float, 3> log_sum_exp = state.log_sum_exp();
      fedisableexcept(FE_ALL_EXCEPT);
      EXPECT_TRUE(same_bits(direct, expected));
      EXPECT_TRUE(is_close(merged, expected));
      EXPECT_TRUE(detail::is_minus_infinity(log_sum_exp(0, 0, 0)));
    }
  });
}
#endif

}  // namespace
}  // namespace attile::test

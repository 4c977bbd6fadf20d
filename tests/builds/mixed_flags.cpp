// One file built with -mavx2, linked with this one, built without: types and kernels stay correct in both.
#include "causal_problem.hpp"

using Matrix = attile::Tensor<float, 2>;
Matrix attention_with_avx2(Matrix q, const Matrix& k, const Matrix& v, const attile::Options& options);

namespace attile::test {
namespace {

TEST(MixedFlags, BothFilesAreRight) {
  if (supported_isa() < Isa::avx2) GTEST_SKIP() << "needs AVX2";
  for_each_causal_problem([](const CausalProblem& p) {
    const Options options{.causal = true, .softcap = 2};
    const Tensor<double, 2> answer = p.answer(2);
    EXPECT_TRUE(is_close(attention(p.q, p.k, p.v, options), answer, tolerance<float>(1, 8)));
    EXPECT_TRUE(is_close(attention_with_avx2(p.q, p.k, p.v, options), answer, tolerance<float>(1, 8)));
  });
}

// The check old_x86 runs this one on a CPU without AVX.
TEST(MixedFlags, TheFileWithoutFlagsNeedsNoAvx) {
  for_each_causal_problem([](const CausalProblem& p) {
    EXPECT_TRUE(is_close(attention(p.q, p.k, p.v, {.causal = true}), p.answer(), tolerance<float>(1, 8)));
  });
}

// Only the other file can fuse a multiply and an add. If the two agreed in every bit, they would be sharing one copy of
// the portable kernel, which a CPU without AVX2 might then be unable to run.
TEST(MixedFlags, EachFileKeepsItsOwnKernels) {
#if defined(__AVX2__)
  GTEST_SKIP() << "the whole build has AVX2";
#endif
  if (supported_isa() < Isa::avx2) GTEST_SKIP() << "needs AVX2";
  const ScopedIsa portable(Isa::portable);
  const CausalProblem p(100, 150);
  EXPECT_FALSE(same_bits(attention(p.q, p.k, p.v), attention_with_avx2(p.q, p.k, p.v, {})));
}

}  // namespace
}  // namespace attile::test

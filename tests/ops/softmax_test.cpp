#include "attile/ops/softmax.hpp"

#include "attile/reference/ops.hpp"
#include "support/backends.hpp"
#include "support/errors.hpp"
#include "tensor/layouts.hpp"

namespace attile::test {
namespace {

/// Each weight is right to a share of itself, however small.
template <class T>
constexpr Tolerance weight_tolerance{epsilon<T> / 2 + 16 * epsilon<Accumulator<T>>, tolerance<T>(0).absolute};

template <class T>
void expect_random_softmaxes(int trials) {
  Choices choose(sizeof(T));
  for (int trial = 0; trial < trials; ++trial) {
    Shape<4> shape{1 + choose.below(2), 1 + choose.below(3), choose.one_of({0, 1, 3, 16, 19, 70}),
                   choose.one_of({1, 2, 7, 15, 16, 17, 32, 33, 50})};
    if (trial % 10 == 0) shape = choose.flip() ? Shape<4>{1, 1, 3, 1100} : Shape<4>{1, 1, 270, 9};
    const Index axis = choose.below(8) - 4;
    const Storage in = choose.storage(), to = choose.flip() ? in : choose.storage();
    const std::uint64_t seed = choose.seed();
    const auto expected = reference::softmax(randn<T>(shape, seed).template cast<double>(), axis);
    SCOPED_TRACE(trial);
    for_each_backend([&] {
      Stored<T> x(shape, in, seed), out(shape, to, 0);
      softmax_into(out.view, x.view, axis);
      EXPECT_TRUE(is_close(out.view, expected, weight_tolerance<T>));
      softmax_into(x.view, x.view, axis);
      EXPECT_TRUE(is_close(x.view, expected, weight_tolerance<T>));
      EXPECT_TRUE(out.border_is_intact() && x.border_is_intact());
    });
  }
}

TEST(Softmax, FloatAgreesWithFloat64) { expect_random_softmaxes<float>(200); }
TEST(Softmax, DoubleAgreesWithFloat64) { expect_random_softmaxes<double>(60); }
TEST(Softmax, Bf16AgreesWithFloat64) { expect_random_softmaxes<bf16>(60); }
TEST(Softmax, F16AgreesWithFloat64) { expect_random_softmaxes<f16>(60); }

TEST(Softmax, ALongRowSumsToOne) {
  const auto x = randn<float>({500'000}, 1);
  for_each_backend([&] {
    const auto weights = softmax(x).cast<double>();
    EXPECT_NEAR(weights.array().sum(), 1, 8 * epsilon<float>);
  });
}

TEST(Softmax, HandlesExtremes) {
  const float infinity = std::numeric_limits<float>::infinity(), nan = std::numeric_limits<float>::quiet_NaN();
  const float lowest = std::numeric_limits<float>::lowest();
  const Eigen::MatrixXf x{{-infinity, -infinity, -infinity}, {-1e9F, -infinity, -1e9F}, {1e30F, 0, 1e30F},
                          {lowest, lowest, -infinity},       {lowest, -lowest, 0},      {0, nan, -infinity},
                          {-infinity, -infinity, nan},       {infinity, 0, 0}};
  const Eigen::MatrixXf expected{{0, 0, 0}, {0.5, 0, 0.5},   {0.5, 0, 0.5},   {0.5, 0.5, 0},
                                 {0, 1, 0}, {nan, nan, nan}, {nan, nan, nan}, {nan, nan, nan}};
  for_each_backend([&] {
    const Eigen::MatrixXf by_columns = softmax(x);
    EXPECT_TRUE(is_close(by_columns, expected, {.equal_nan = true}));
    EXPECT_TRUE(is_close(softmax(Tensor<float, 2>(x)), expected, {.equal_nan = true}));
  });
}

TEST(Softmax, ThreadsChangeNoBit) {
  const auto x = randn<float>({3, 301, 203}, 1);
  for (const Index axis : {0, 1, 2}) EXPECT_TRUE(same_bits(softmax(x, axis, {1}), softmax(x, axis, {2})));
}

TEST(Softmax, SaysWhatIsWrong) {
  Tensor<float, 2> x({3, 3}), wide({3, 4});
  EXPECT_TRUE(is_refused([&] { softmax(x, 2); }, {"softmax", "[3, 3]", "no axis 2"}));
  EXPECT_TRUE(is_refused([&] { softmax(x, -3); }, {"no axis -3"}));
  EXPECT_TRUE(is_refused([&] { softmax_into(wide, x); }, {"softmax_into", "[3, 4]", "[3, 3]"}));
  EXPECT_TRUE(is_refused([&] { softmax_into(x.transpose(), x); }, {"overlaps x"}));
}

}  // namespace
}  // namespace attile::test

// The expected numbers are from Transformers' ROPE_INIT_FUNCTIONS, in float, for a head of 20 dims.
#include "attile/positions/rope.hpp"
#include "support/compare.hpp"

namespace attile::test {
namespace {

/// Turns (1, 0) by one position, and reads off each pair's angle and length.
void expect_frequencies(RopeOptions options, double amplitude, std::initializer_list<double> expected,
                        Index length = 2) {
  Tensor<double, 2> x({2, 20});
  x.slice(1, 0, 10).fill(1);
  options.positions = {1, length - 1};
  rope_in_place(x, options);
  Tensor<double, 1> angles({10});
  for (Index pair = 0; pair < 10; ++pair) {
    angles(pair) = std::atan2(x(0, pair + 10), x(0, pair));
    EXPECT_NEAR(std::hypot(x(0, pair + 10), x(0, pair)), amplitude, 1e-8);
  }
  EXPECT_TRUE(is_close(angles, Tensor<double, 1>({10}, expected), {.relative = 8 * epsilon<float>}));
}

TEST(RopeScaling, Linear) {
  expect_frequencies({.scaling = RopeScaling::linear(4)}, 1,
                     {0.25, 0.099526793, 0.039622329, 0.015773932, 0.0062797158, 0.0024999999, 0.00099526765,
                      0.00039622333, 0.00015773933, 6.2797175e-05});
}

TEST(RopeScaling, DynamicNtkActsPastTheTrainedLength) {
  RopeScaling scaling = RopeScaling::dynamic_ntk(2, 2048);
  expect_frequencies({.scaling = scaling}, 1,
                     {1, 0.39810717, 0.15848932, 0.063095726, 0.025118863, 0.0099999998, 0.0039810706, 0.0015848933,
                      0.00063095731, 0.0002511887},
                     100);
  const std::initializer_list<double> at_5000{1,
                                              0.34240434,
                                              0.11724074,
                                              0.040143736,
                                              0.013745392,
                                              0.0047064824,
                                              0.0016115197,
                                              0.00055179157,
                                              0.00018893578,
                                              6.4692467e-05};
  expect_frequencies({.scaling = scaling}, 1, at_5000, 5000);
  scaling.length = 5000;
  expect_frequencies({.scaling = scaling}, 1, at_5000);
}

TEST(RopeScaling, Yarn) {
  expect_frequencies({.scaling = RopeScaling::yarn(4, 4096)}, 1.13862944,
                     {1, 0.39810717, 0.15848932, 0.063095726, 0.021351034, 0.0070000002, 0.0021895887, 0.00063395733,
                      0.00015773933, 6.2797175e-05});

  RopeScaling untruncated = RopeScaling::yarn(32, 4096, 2, 16);
  untruncated.truncate = false;
  expect_frequencies({.scaling = untruncated}, 1.34657359,
                     {1, 0.39810717, 0.15848932, 0.063095726, 0.025118863, 0.005817092, 0.00060761807, 4.9527916e-05,
                      1.9717416e-05, 7.8496469e-06});

  RopeScaling with_mscales = RopeScaling::yarn(40, 4096);
  with_mscales.mscale = 1;
  with_mscales.mscale_all_dim = 0.707;
  expect_frequencies({.scaling = with_mscales}, 1.0857264,
                     {1, 0.39810717, 0.15848932, 0.063095726, 0.020220686, 0.0060999999, 0.0016521442, 0.00034867649,
                      1.5773932e-05, 6.2797176e-06});

  RopeScaling with_factor = RopeScaling::yarn(4, 64);
  with_factor.attention_factor = 1.5;
  expect_frequencies({.scaling = with_factor}, 1.5,
                     {1, 0.29858035, 0.079244658, 0.015773932, 0.0062797158, 0.0024999999, 0.00099526765, 0.00039622333,
                      0.00015773933, 6.2797175e-05});
}

TEST(RopeScaling, Llama3) {
  expect_frequencies({.base = 500000, .scaling = RopeScaling::llama3(8, 8192)}, 1,
                     {1, 0.26921731, 0.072477959, 0.019512322, 0.0052530556, 0.00052484602, 4.7591333e-05,
                      1.2812417e-05, 3.4493237e-06, 9.2861808e-07});
}

}  // namespace
}  // namespace attile::test

#include "attile/pattern/dropout.hpp"

#include <gtest/gtest.h>

#include <cmath>

#include "attile/tensor/shape.hpp"

namespace attile::test {
namespace {

constexpr Shape<4> draws{2, 4, 128, 256};

/// Expects the share of the draws at which `event` holds to be within 4.5 standard deviations of `probability`.
template <class Event>
void expect_share(double probability, const Event& event) {
  double hits = 0, count = 0;
  detail::for_each_index(draws, [&](const Shape<4>& at) {
    hits += event(at[0], at[1], at[2], at[3]);
    ++count;
  });
  EXPECT_NEAR(hits / count, probability, 4.5 * std::sqrt(probability * (1 - probability) / count));
}

TEST(Dropout, DropsAtItsRate) {
  for (const double probability : {0.0, 0.001, 0.1, 0.5, 0.99}) {
    const Dropout dropout{.probability = probability, .seed = 3};
    expect_share(probability, [&](Index s, Index h, Index p, Index j) { return !dropout.keeps(s, h, p, j); });
  }
}

TEST(Dropout, NeighbouringDrawsAreIndependent) {
  for (const double probability : {0.1, 0.5}) {
    const Dropout dropout{.probability = probability};
    for (const Shape<4>& step : {Shape<4>{2, 0, 0, 0},
                                 {0, 1, 0, 0},
                                 {0, 0, 1, 0},
                                 {0, 0, -128, 0},
                                 {0, 0, 1, 1},
                                 {0, 0, 0, 1},
                                 {0, 0, 0, 2},
                                 {0, 0, 0, 16},
                                 {0, 0, 0, 64},
                                 {0, 0, 0, 1 << 16}}) {
      SCOPED_TRACE(testing::PrintToString(step));
      expect_share(probability * probability, [&](Index s, Index h, Index p, Index j) {
        return !dropout.keeps(s, h, p, j) && !dropout.keeps(s + step[0], h + step[1], p + step[2], j + step[3]);
      });
    }
  }
}

TEST(Dropout, ConsecutiveSeedsAreIndependent) {
  const Dropout first{.probability = 0.5, .seed = 41}, second{.probability = 0.5, .seed = 42};
  for (const Index shift : {0, 1}) {  // nor may the next seed act as the next sequence
    expect_share(0.5, [&](Index s, Index h, Index p, Index j) {
      return first.keeps(s + shift, h, p, j) == second.keeps(s, h, p, j);
    });
  }
}

TEST(Dropout, RowsVaryAsIndependentDrawsWould) {
  const Dropout dropout{.probability = 0.25, .seed = 9};
  constexpr Index rows = 2000, keys = 256;
  double squares = 0;
  for (Index row = 0; row < rows; ++row) {
    double deviation = -0.75 * keys;
    for (Index key = 0; key < keys; ++key) deviation += dropout.keeps(0, 0, row, key);
    squares += deviation * deviation;
  }
  EXPECT_NEAR(squares / rows / (keys * 0.25 * 0.75), 1, 4.5 * std::sqrt(2.0 / rows));
}

TEST(Dropout, ASliceOfTheKeysDrawsAsTheWholeDoes) {
  const Dropout whole{.probability = 0.5, .seed = 1}, slice{.probability = 0.5, .seed = 1, .first_key = 100};
  expect_share(1, [&](Index s, Index h, Index p, Index j) {
    return whole.keeps(s, h, p, j + 100) == slice.keeps(s, h, p - 100, j);
  });
}

}  // namespace
}  // namespace attile::test

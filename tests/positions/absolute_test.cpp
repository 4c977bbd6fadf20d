#include "attile/positions/absolute.hpp"

#include "attile/attention/attention.hpp"
#include "attile/reference/positions.hpp"
#include "support/backends.hpp"
#include "support/errors.hpp"
#include "tensor/layouts.hpp"

namespace attile::test {
namespace {

TEST(Sinusoidal, IsThePapersTable) {
  const Tensor<double, 2> expected({2, 4}, {0, 1, 0, 1, std::sin(1), std::cos(1), std::sin(0.01), std::cos(0.01)});
  EXPECT_TRUE(is_close(sinusoidal_encoding<double>(2, 4), expected));
}

TEST(Sinusoidal, AgreesWithFloat64) {
  for (const Index width : {0, 1, 2, 7, 64, 101}) {
    for (const bool interleaved : {true, false}) {
      const SinusoidalOptions options{.interleaved = interleaved, .base = 500, .offset = 1'000'000};
      const auto expected = reference::sinusoidal_encoding<double>(70, width, options);
      for_each_backend([&] {
        EXPECT_TRUE(is_close(sinusoidal_encoding<float>(70, width, options), expected, {epsilon<float> / 2, 1e-8}));
      });
    }
  }
}

template <class T, class Row>
void expect_random_additions() {
  Choices choose(sizeof(T));
  for (int trial = 0; trial < 40; ++trial) {
    const Shape<4> shape{1, 2, choose.one_of({0, 1, 17, 66}), choose.one_of({1, 15, 16, 35})};
    const Stored<T> x(shape, choose.storage(), choose.seed());
    const Stored<Row> table({1, 1, 80, shape[3]}, choose.storage(), choose.seed());
    PositionOptions options;
    if (choose.flip()) {
      options.offsets = {choose.below(15), choose.below(15)};
    } else {
      options.positions = uniform<float>({2, shape[2]}, choose.seed(), 0, 80).template cast<Index>();
    }
    const auto expected = reference::add_positions(x.view[0].template cast<double>(), table.view[0][0], options);
    for_each_backend([&] {
      Stored<T> out(shape, all_storages.data()[trial % 6], 0);
      add_positions_into(out.view[0], x.view[0], table.view[0][0], options);
      EXPECT_TRUE(is_close(out.view[0], expected, tolerance<T>(5, 1)));
      EXPECT_TRUE(out.border_is_intact());
    });
  }
}

TEST(AddPositions, AgreesWithFloat64) {
  expect_random_additions<float, float>();
  expect_random_additions<double, float>();
  expect_random_additions<bf16, bf16>();
  expect_random_additions<f16, float>();
}

TEST(AddPositions, NamesTheLimitAndWritesNothing) {
  Eigen::MatrixXf x = Eigen::MatrixXf::Zero(3, 4);
  const auto table = full<float>({512, 4}, 1);
  EXPECT_TRUE(
      is_refused([&] { add_positions_into(x, x, table, {.offsets = {510}}); }, {"position 512", "512 positions"}));
  EXPECT_TRUE(is_refused(
      [&] {
        add_positions(x, table, {.positions = {0, -1, 2}});
      },
      {"add_positions", "position -1"}));
  EXPECT_TRUE(is_refused([&] { add_positions(x, table.slice(1, 0, 3)); }, {"[512, 3]", "[3, 4]"}));
  EXPECT_TRUE(is_refused([&] { add_positions_into(x, x, x); }, {"overlaps table"}));
  EXPECT_EQ(x.sum(), 0);
  add_positions_into(x, x, table, {.offsets = {509}});
  EXPECT_EQ(x.sum(), 12);
}

TEST(Positions, EndAttentionsBlindnessToOrder) {
  const auto x = randn<float>({6, 8}, 1);
  const Tensor<float, 2> backwards(x.reverse(0));
  const auto only_moves_rows = [&](const auto& attend) {
    const Tensor<float, 2> out = attend(x);
    return is_close(attend(backwards), out.reverse(0), {0, 1e-5});
  };
  EXPECT_TRUE(only_moves_rows([](const auto& in) { return attention(in, in, in); }));
  EXPECT_FALSE(only_moves_rows([](const auto& in) { return attention(rope(in), rope(in), in); }));
  EXPECT_FALSE(only_moves_rows([](const auto& in) {
    const auto placed = add_positions(in, sinusoidal_encoding<float>(6, 8));
    return attention(placed, placed, placed);
  }));
}

}  // namespace
}  // namespace attile::test

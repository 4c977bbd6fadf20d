#include "attile/positions/rope.hpp"

#include "attile/ops/matmul.hpp"
#include "attile/reference/positions.hpp"
#include "support/backends.hpp"
#include "support/errors.hpp"
#include "tensor/layouts.hpp"

namespace attile::test {
namespace {

/// T's rounding on inputs up to 5, and what a double loses on an angle as large as the position.
template <class T>
Tolerance rope_tolerance(double farthest) {
  Tolerance allowed = tolerance<T>(5, 4);
  allowed.absolute += 5 * 4 * farthest * epsilon<double>;
  return allowed;
}

RopeOptions random_rope_options(Choices& choose, const Shape<4>& shape) {
  const auto [batch, heads, tokens, dim] = shape;
  RopeOptions options{.interleaved = choose.flip(), .inverse = choose.flip()};
  if (dim % 2 != 0 || choose.flip()) options.rotary_dim = 2 + 2 * choose.below(dim / 2);
  const Index pairs = (options.rotary_dim ? options.rotary_dim : dim) / 2;
  const Index source = choose.below(4);
  if (source == 0) {
    const Shape<3> each_token{choose.one_of({1, batch}), tokens, pairs};
    options.cos = uniform<float>(each_token, choose.seed(), -1, 1);
    options.sin = uniform<bf16>(each_token, choose.seed(), -1, 1);
    return options;
  }
  if (source == 1) {
    options.cos = uniform<f16>({200, pairs}, choose.seed(), -1, 1);
    options.sin = uniform<float>({200, pairs}, choose.seed(), -1, 1);
  } else {
    const std::array scalings{RopeScaling{}, RopeScaling::linear(3), RopeScaling::dynamic_ntk(2, 40),
                              RopeScaling::yarn(4, 512), RopeScaling::llama3(8, 512)};
    options.scaling = scalings.data()[choose.below(5)];
  }
  const Index lowest = source == 1 ? 0 : -100;
  if (choose.flip()) {
    options.positions =
        uniform<float>({choose.one_of({1, batch}), tokens}, choose.seed(), double(lowest), 200).cast<Index>();
  } else {
    options.offsets.resize(static_cast<std::size_t>(choose.one_of({0, 1, batch})));
    for (Index& offset : options.offsets) offset = lowest + choose.below(130);
  }
  return options;
}

template <class T>
void expect_random_rotations(int trials) {
  Choices choose(sizeof(T));
  for (int trial = 0; trial < trials; ++trial) {
    const Shape<4> shape{1 + choose.below(2), 1 + choose.below(3), choose.one_of({0, 1, 2, 16, 19, 66}),
                         choose.one_of({2, 3, 6, 16, 18, 32, 34, 50, 64, 81})};
    const RopeOptions options = random_rope_options(choose, shape);
    const Storage in = choose.storage(), to = choose.flip() ? in : choose.storage();
    const std::uint64_t seed = choose.seed();
    const auto expected = reference::rope(randn<T>(shape, seed).template cast<double>(), options);
    SCOPED_TRACE(trial);
    for_each_backend([&] {
      Stored<T> x(shape, in, seed), out(shape, to, 0);
      rope_into(out.view, x.view, options);
      EXPECT_TRUE(is_close(out.view, expected, rope_tolerance<T>(200)));
      rope_in_place(x.view, options);
      EXPECT_TRUE(is_close(x.view, expected, rope_tolerance<T>(200)));
      EXPECT_TRUE(out.border_is_intact() && x.border_is_intact());
    });
  }
}

TEST(Rope, FloatAgreesWithFloat64) { expect_random_rotations<float>(200); }
TEST(Rope, DoubleAgreesWithFloat64) { expect_random_rotations<double>(60); }
TEST(Rope, Bf16AgreesWithFloat64) { expect_random_rotations<bf16>(60); }
TEST(Rope, F16AgreesWithFloat64) { expect_random_rotations<f16>(60); }

template <class T>
void expect_exact_angles_far_out() {
  const auto x = randn<T>({20, 128}, 1);
  const RopeOptions far{.offsets = {1'000'000}};
  const auto expected = reference::rope(x.template cast<double>(), far);
  for_each_backend([&] { EXPECT_TRUE(is_close(rope(x, far), expected, rope_tolerance<T>(1e6))); });
}

TEST(Rope, OnlyTheResultIsRoundedAtPositionOneMillion) {
  expect_exact_angles_far_out<float>();
  expect_exact_angles_far_out<bf16>();
  expect_exact_angles_far_out<double>();
}

// The expected rows are from Transformers' Llama and GPT-J.
TEST(Rope, PairsDimsAsTransformersDoes) {
  const Eigen::MatrixXf x{{1, 2, 3, 4, 5, 6, 7, 8}};
  const Eigen::MatrixXf halves = rope(x, {.offsets = {3}});
  EXPECT_TRUE(is_close(halves, Eigen::MatrixXd{{-1.6955925, 0.13755167, 2.7886815, 3.9759822, -4.8088427, 6.3230596,
                                                7.0868368, 8.0119638}}));
  EXPECT_TRUE(is_close(rope(x, {.interleaved = true, .rotary_dim = 4, .positions = {3}}),
                       Eigen::MatrixXd{{-1.2722325, -1.838865, 2.8786681, 4.0881867, 5, 6, 7, 8}}));
}

TEST(Rope, LeavesTheOtherDimsAndPositionZeroUntouched) {
  for_each_backend([] {
    for (const Storage storage : all_storages) {
      const Stored<float> x({1, 2, 17, 9}, storage, 1);
      x.view.select(3, 8).fill(std::numeric_limits<float>::denorm_min());
      const auto turned = rope(x.view, {.rotary_dim = 6});
      EXPECT_TRUE(same_bits(turned.slice(3, 6, 9), x.view.slice(3, 6, 9)));
      EXPECT_TRUE(same_bits(turned.select(2, 0), x.view.select(2, 0)));
    }
  });
}

TEST(Rope, ScoresDependOnDistanceAlone) {
  const auto q = randn<double>({9, 32}, 1), k = randn<double>({9, 32}, 2);
  const auto scores = [&](Index query_offset, Index key_offset) {
    const auto keys = rope(k, {.offsets = {key_offset}});
    return matmul(rope(q, {.offsets = {query_offset}}), keys.transpose());
  };
  EXPECT_TRUE(is_close(scores(5003, 5000), scores(3, 0), {0, 1e-10}));
  EXPECT_TRUE(is_close(scores(-2, -5), scores(3, 0), {0, 1e-10}));
  EXPECT_FALSE(is_close(scores(4, 0), scores(3, 0), {0, 0.1}));
}

TEST(Rope, TheInverseIsTheTranspose) {
  const auto x = randn<double>({7, 16}, 1), y = randn<double>({7, 16}, 2);
  EXPECT_TRUE(is_close(rope(rope(x), {.inverse = true}), x));
  const RopeScaling yarn = RopeScaling::yarn(8, 64);
  const auto forward = rope(x, {.scaling = yarn}), backward = rope(y, {.scaling = yarn, .inverse = true});
  EXPECT_NEAR((forward.array() * y.array()).sum(), (x.array() * backward.array()).sum(), 1e-12);
}

TEST(Rope, NeitherThreadsNorChunksChangeABit) {
  const auto x = randn<float>({2, 8, 203, 64}, 1);
  for_each_backend([&] {
    const auto whole = rope(x, {.threads = 1});
    EXPECT_TRUE(same_bits(rope(x, {.threads = 2}), whole));
    EXPECT_TRUE(same_bits(rope(x.slice(2, 77, 78), {.offsets = {77}}), whole.slice(2, 77, 78)));
  });
}

TEST(Rope, TakesPositionsInEveryForm) {
  const auto x = randn<float>({3, 8}, 1);
  const auto expected = rope(x, {.offsets = {4}});
  const Eigen::VectorX<Index> column{{4, 5, 6}};
  EXPECT_TRUE(same_bits(rope(x, {.positions = column}), expected));
  EXPECT_TRUE(same_bits(rope(x, {.positions = std::vector<Index>{4, 5, 6}}), expected));
  EXPECT_TRUE(same_bits(rope(x, {.positions = {4, 5, 6}}), expected));
}

TEST(Rope, SaysWhatIsWrong) {
  Tensor<float, 4> x({2, 1, 3, 8});
  const Tensor<float, 2> table({5, 4}), narrow({5, 3});
  const Tensor<float, 3> each_token({2, 3, 4}), too_long({2, 4, 4});
  const auto refuses = [&](const RopeOptions& options, std::initializer_list<std::string_view> words) {
    return is_refused([&] { rope(x, options); }, words);
  };
  EXPECT_TRUE(refuses({.rotary_dim = 3}, {"attile::rope:", "rotary_dim is 3", "[2, 1, 3, 8]"}));
  EXPECT_TRUE(refuses({.rotary_dim = 10}, {"rotary_dim is 10"}));
  EXPECT_TRUE(refuses({.base = 0}, {"base is 0"}));
  EXPECT_TRUE(refuses({.scaling = RopeScaling::linear(0)}, {"factor"}));
  EXPECT_TRUE(refuses({.scaling = RopeScaling::dynamic_ntk(2, 0)}, {"trained_length"}));
  EXPECT_TRUE(refuses({.scaling = RopeScaling::llama3(8, 64, 4, 4)}, {"fast_turns"}));
  EXPECT_TRUE(refuses({.offsets = {1, 2, 3}}, {"offsets has 3", "2 sequences"}));
  EXPECT_TRUE(refuses({.offsets = {std::numeric_limits<Index>::max()}}, {"limit"}));
  EXPECT_TRUE(refuses({.positions = {1, 2}}, {"positions is [1, 2]", "3 tokens"}));
  EXPECT_TRUE(refuses({.offsets = {1}, .positions = {1, 2, 3}}, {"not both"}));
  EXPECT_TRUE(refuses({.cos = table}, {"both cos and sin"}));
  EXPECT_TRUE(refuses({.cos = table, .sin = narrow}, {"5, 4]", "5, 3]"}));
  EXPECT_TRUE(refuses({.cos = narrow, .sin = narrow}, {"3 columns", "4 pairs"}));
  EXPECT_TRUE(refuses({.offsets = {3}, .cos = table, .sin = table}, {"position 5", "5 positions"}));
  EXPECT_TRUE(refuses({.positions = {0, -1, 0}, .cos = table, .sin = table}, {"position -1"}));
  EXPECT_TRUE(refuses({.base = 500, .cos = table, .sin = table}, {"not both"}));
  EXPECT_TRUE(refuses({.offsets = {1}, .cos = each_token, .sin = each_token}, {"no positions or offsets"}));
  EXPECT_TRUE(refuses({.cos = too_long, .sin = too_long}, {"a row for each token"}));
  EXPECT_TRUE(is_refused([&] { rope_into(x.reverse(2), x); }, {"rope_into", "overlaps x"}));
  EXPECT_TRUE(is_refused([&] { rope_into(x[0], x[1].slice(1, 0, 2)); }, {"[1, 3, 8]", "[1, 2, 8]"}));
  const auto inside = x[0][0].slice(1, 0, 4);
  EXPECT_TRUE(is_refused([&] { rope_in_place(x, {.cos = inside, .sin = inside}); }, {"overlaps cos"}));
}

}  // namespace
}  // namespace attile::test

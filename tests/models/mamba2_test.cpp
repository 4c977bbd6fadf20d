// The Mamba-2 mixer against Transformers' own, from make_mamba2.py, and against its twin.
#include "attile/models/mamba2.hpp"

#include "attile/reference/mamba2.hpp"
#include "checkpoints.hpp"
#include "support/allocations.hpp"
#include "support/executor.hpp"

namespace attile::test {
namespace {

const std::filesystem::path mamba2_file = std::filesystem::path(__FILE__).parent_path() / "mamba2.safetensors";
constexpr Mamba2Config small_mamba2{.head_dim = 6, .state_size = 5};

/// So many tokens to a call.
Tensor<float, 3> mix_in_pieces(const Mamba2Mixer& mixer, Tensor<float, 3> x, Index piece) {
  Mamba2State<> state = mixer.make_state(x.shape(0));
  for (Index first = 0; first < x.shape(1); first += piece) {
    const View<float, 3> tokens = x.slice(1, first, std::min(first + piece, x.shape(1)));
    mixer.forward_into(tokens, tokens, state);
  }
  return x;
}

TEST(Mamba2, MatchesTransformersWholeAndWhenDecoding) {
  const Mamba2Config unusual{
      .head_dim = 6, .state_size = 5, .groups = 2, .epsilon = 0.1, .min_step = 0.4, .max_step = 1.1};
  for (const std::string name : {"plain", "unusual"}) {
    SCOPED_TRACE(name);
    StateDict file(mamba2_file);
    const Mamba2Mixer mixer = load_mamba2_mixer(file, name + ".mixer", name == "plain" ? small_mamba2 : unusual);
    const auto x = file.tensor<float, 3>(name + ".x"), expected = file.tensor<float, 3>(name + ".out");
    EXPECT_TRUE(matches(reference::forward(mixer, to_matrix(x[1]).cast<double>()), expected[1]));
    for_each_backend([&] {
      EXPECT_TRUE(matches(mixer(x), expected));
      for (const Index piece : {1, 2, 20}) EXPECT_TRUE(matches(mix_in_pieces(mixer, x, piece), expected)) << piece;
    });
  }
}

TEST(Mamba2, MatchesItsTwinOverSeveralBlocksInEachType) {
  for (const Index taps : {1, 4}) {
    const Mamba2Mixer mixer(10, {.heads = 3, .head_dim = 17, .state_size = 9, .groups = 3, .taps = taps}, 1);
    const Tensor<bf16, 2> narrow = randn<bf16>({600, 10}, 2);
    const Eigen::MatrixXd x = to_matrix(narrow.cast<double>()), expected = reference::forward(mixer, x);
    for_each_backend([&] {
      EXPECT_TRUE(is_close(mixer(x), expected, tolerance<double>(largest(expected), 64)));
      EXPECT_TRUE(is_close(mixer(narrow), expected, tolerance<bf16>(largest(expected), 64)));
    });
  }
}

TEST(Mamba2, PaddingLeavesTheStateAloneAndGivesZeros) {
  const Mamba2Mixer mixer(12, {.head_dim = 6, .state_size = 5, .bias = true}, 1);
  const Tensor<float, 3> x = randn<float>({4, 601, 12}, 2), expected = mixer(x);
  const std::vector<Index> lengths{600, 0, 2, 577};
  Tensor<float, 3> padded = x, next({4, 1, 12});
  for (Index i = 0; const Index length : lengths) {
    copy(next[i][0], x[i][length]);
    padded[i++].slice(0, length, 601).fill(std::numeric_limits<float>::quiet_NaN());
  }
  Mamba2State<> state = mixer.make_state(4);
  const Tensor<float, 3> out = mixer(padded, state, {.lengths = lengths}), after = mixer(next, state);
  for (Index i = 0; const Index length : lengths) {
    EXPECT_TRUE(matches(out[i].slice(0, 0, length), expected[i].slice(0, 0, length)));
    EXPECT_TRUE(same_bits(out[i].slice(0, length, 601), zeros<float>({601 - length, 12})));
    EXPECT_TRUE(matches(after[i][0], expected[i][length]));
    ++i;
  }
  EXPECT_EQ(mixer(Tensor<float, 3>({0, 5, 12})).shape(), (Shape<3>{0, 5, 12}));
  EXPECT_EQ(mixer(Tensor<float, 3>({4, 0, 12}), state).shape(), (Shape<3>{4, 0, 12}));
}

TEST(Mamba2, ThreadsChangeNoBitAndAWarmCallAllocatesNothing) {
  const Mamba2Mixer mixer(64, {.head_dim = 32, .state_size = 32}, 1);
  const Tensor<float, 3> x = randn<float>({1, 200, 64}, 2), expected = mixer(x, {.threads = 1});
  Tensor<float, 3> out = mixer(x);
  EXPECT_EQ(bytes_allocated_by([&] { mixer.forward_into(out, x); }), 0U);
  EXPECT_TRUE(same_bits(out, expected));
  BackwardsExecutor many(7);
  EXPECT_TRUE(same_bits(mixer(x, {.executor = &many}), expected));
}

TEST(Mamba2, BadArgumentsAreRefusedAndTheStateIsKept) {
  EXPECT_TRUE(is_refused([] { Mamba2Mixer(12); }, {"Mamba2Mixer", "head_dim 64"}));
  EXPECT_TRUE(is_refused([] { Mamba2Mixer(64, {.groups = 3}); }, {"3 groups", "2 heads"}));
  EXPECT_TRUE(is_refused([] { Mamba2Mixer(64, {.taps = 0}); }, {"taps is 0"}));
  EXPECT_TRUE(is_refused([] { Mamba2Mixer(64, {.min_step = 2, .max_step = 1}); }, {"min_step is 2"}));
  StateDict file(mamba2_file);
  EXPECT_TRUE(
      is_refused([&] { load_mamba2_mixer(file, "plain.mixer", {}); }, {"conv1d.weight is [34, 1, 4]", "state_size"}));

  Mamba2Mixer mixer(12, small_mamba2);
  Mamba2State<> state = mixer.make_state(2);
  const Tensor<float, 3> x = randn<float>({2, 5, 12}, 1);
  EXPECT_TRUE(is_refused([&] { mixer(x.slice(2, 0, 7), state); }, {"x is [2, 5, 7]", "12"}));
  EXPECT_TRUE(is_refused([&] { mixer(x.slice(0, 0, 1), state); }, {"state is [2, 3, 34]", "[1, 3, 34]"}));
  EXPECT_TRUE(is_refused([&] { mixer(x, state, {.lengths = {5, 6}}); }, {"lengths[1] is 6"}));
  EXPECT_TRUE(is_refused([&] { Mamba2Mixer(12, small_mamba2, uninitialized)(x, state); }, {"no values"}));
  mixer.skip = mixer.norm_weight;
  EXPECT_TRUE(is_refused([&] { mixer(x, state); }, {"skip is [1, 24]", "[4]"}));
  EXPECT_EQ(largest(state.recent) + largest(state.scan), 0);
}

}  // namespace
}  // namespace attile::test

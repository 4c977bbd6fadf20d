// The oracle itself, against values worked out on paper.
#include "attile/reference/attention.hpp"

#include <numbers>

#include "support/compare.hpp"
#include "support/errors.hpp"

namespace attile::test {
namespace {

using Matrix = Eigen::MatrixXd;
constexpr double inf = std::numeric_limits<double>::infinity();
constexpr double ln2 = std::numbers::ln2;

/// Which keys each query sees, as rows of 0 and 1.
std::string picture(Index queries, Index keys, const Options& options) {
  const Matrix weights =
      reference::attention_weights(Matrix(Matrix::Ones(queries, 1)), Matrix(Matrix::Ones(keys, 1)), options);
  std::string text;
  for (Index i = 0; i < queries; ++i) {
    if (i > 0) text += ' ';
    for (Index j = 0; j < keys; ++j) text += weights(i, j) > 0 ? '1' : '0';
  }
  return text;
}

TEST(ReferenceAttention, SeesTheKeysThatTheRulesName) {
  EXPECT_EQ(picture(2, 5, {.causal = true}), "11110 11111");
  EXPECT_EQ(picture(3, 2, {.causal = true}), "10 11 11");
  EXPECT_EQ(picture(2, 5, {.causal = true, .query_offsets = {0}}), "10000 11000");
  EXPECT_EQ(picture(3, 3, {.causal = true, .query_offsets = {-1}}), "000 100 110");
  EXPECT_EQ(picture(2, 5, {.window = Window::last(3)}), "01110 00111");
  EXPECT_EQ(picture(2, 5, {.window = Window::between(0, 2), .query_offsets = {1}}), "01110 00111");
  EXPECT_EQ(picture(1, 6, {.window = Window::last(2).keeping_first(1), .key_starts = {1}}), "010011");
  EXPECT_EQ(picture(4, 4, {.causal = true, .prefix_lengths = {2}, .key_starts = {1}}), "0110 0110 0110 0111");
  EXPECT_EQ(picture(3, 5, {.causal = true, .key_lengths = {4}, .query_lengths = {2}}), "11100 11110 00000");
}

TEST(ReferenceAttention, WeighsValuesByTheSoftmax) {
  const Matrix q{{2 * ln2, 0, 0, 0}}, k{{1, 0, 0, 0}, {0, 0, 0, 0}}, v{{3}, {9}};  // scores ln 2 and 0
  EXPECT_TRUE(is_close(reference::attention(q, k, v), Matrix{{5}}));
  EXPECT_TRUE(is_close(reference::attention(q, k, v, {.temperature = 0.5}), Matrix{{4.2}}));
  EXPECT_TRUE(is_close(reference::attention(q, k, v, {.sinks = {0}}), Matrix{{3.75}}));
  EXPECT_NEAR(reference::log_sum_exp(q, k, {.sinks = {0}})(0, 0, 0), 2 * ln2, 1e-15);
}

TEST(ReferenceAttention, TakesTheStagesInOrder) {
  const Matrix q{{1}}, k{{1}, {30}, {1}}, bias{{0.5, 7, 0}};
  const Options options{.causal = true,
                        .query_offsets = {1},
                        .bias = bias,
                        .alibi_slopes = {0.25},
                        .score_rule = [](auto score, int, int, int, int) { return 2 * score; },
                        .scale = 2,
                        .softcap = 4,
                        .clip = 3};
  const double capped = 4 * std::tanh(0.5);
  const auto at = [&](ScoreStage stage) { return reference::attention_scores(q, k, options, stage); };
  EXPECT_TRUE(is_close(at(ScoreStage::scaled), Matrix{{2, 60, 2}}));
  EXPECT_TRUE(is_close(at(ScoreStage::capped), Matrix{{capped, 3, capped}}));
  EXPECT_TRUE(is_close(at(ScoreStage::biased), Matrix{{2 * capped + 0.25, 13, 2 * capped - 0.25}}));
  EXPECT_TRUE(is_close(at(ScoreStage::masked), Matrix{{2 * capped + 0.25, 13, -inf}}));
}

TEST(ReferenceAttention, LeavesOutHiddenNan) {
  const Matrix q{{1}, {1}, {1}}, kv{{2}, {std::nan("")}}, bias{{0, -inf}, {-inf, -inf}, {0, 0}};
  EXPECT_TRUE(
      is_close(reference::attention(q, kv, kv, {.bias = bias}), Matrix{{2}, {0}, {std::nan("")}}, {.equal_nan = true}));
}

TEST(ReferenceAttention, KeepsPackedSequencesApart) {
  const Matrix zeros = Matrix::Zero(4, 1), v{{1}, {3}, {8}, {100}};
  EXPECT_TRUE(is_close(reference::attention(zeros, zeros, v, {.key_lengths = {2, 1}, .packed = true}),
                       Matrix{{2}, {2}, {8}, {0}}));
}

TEST(ReferenceAttention, ChecksItsArguments) {
  const Matrix k = Matrix::Zero(7, 2), v = Matrix::Zero(8, 2);
  EXPECT_TRUE(is_refused([&] { reference::attention(k, k, v); }, {"reference::attention", "7, 2]", "8, 2]"}));
}

}  // namespace
}  // namespace attile::test

#include "attile/pattern/score_rule.hpp"

#include "support/backends.hpp"
#include "support/compare.hpp"

namespace attile::test {
namespace {

template <class Real>
void expect_rule_on_runs_of_every_length() {
  const ScoreRule rule = [](auto score, int b, int h, int i, int j) {
    return score * 2 + Real(b + 10 * h + 100 * i + 1000 * j);
  };
  for (int keys = 0; keys <= 64; ++keys) {
    Tensor<Real, 1> scores = full<Real>({65}, 0.25), expected = scores;
    for (int j = 0; j < keys; ++j) expected(j) = Real(321.5 + 1000 * (7 + j));
    rule.apply(active_isa(), scores.data(), {.batch = 1, .head = 2, .query = 3, .first_key = 7, .keys = keys});
    EXPECT_TRUE(is_close(scores, expected, exact));
  }
}

TEST(ScoreRule, ChangesEachScoreOfARunAndNoOther) {
  for_each_backend(expect_rule_on_runs_of_every_length<float>);
  for_each_backend(expect_rule_on_runs_of_every_length<double>);
}

TEST(ScoreRule, OwnsWhatItCapturedByValue) {
  ScoreRule rule;
  EXPECT_FALSE(rule);
  rule = [table = std::vector<float>{1, 2}](float score, int, int h, int, int) {
    return score + table[std::size_t(h)];
  };
  EXPECT_EQ(rule(0.5, 0, 1, 0, 0), 2.5);
}

}  // namespace
}  // namespace attile::test

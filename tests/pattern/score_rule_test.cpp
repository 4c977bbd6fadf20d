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
  const std::array<std::int32_t, 2> heads{2, 4}, queries{3, 9};
  for (const bool along_queries : {false, true}) {
    for (int length = 0; length <= 64; ++length) {
      Tensor<Real, 2> scores = full<Real>({3, 65}, 0.25), expected = scores;
      for (int line = 0; line < 2; ++line) {
        const std::size_t row = along_queries ? 0 : std::size_t(line);
        for (int at = 0; at < length; ++at) {
          const int query = queries[row] + (along_queries ? at : 0);
          expected(line, at) = Real(1.5 + 1 + 10 * heads[row] + 100 * query + 1000 * (7 + (along_queries ? line : at)));
        }
      }
      rule.apply(active_isa(), scores.data(),
                 {.along_queries = along_queries,
                  .batch = 1,
                  .heads = heads.data(),
                  .queries = queries.data(),
                  .first_key = 7,
                  .lines = 2,
                  .length = length,
                  .step = 65,
                  .scale = 3});
      EXPECT_TRUE(is_close(scores, expected, exact));
    }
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

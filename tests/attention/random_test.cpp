// Seeded random shapes, layouts and combinations of all the options, against float64.
#include "generator.hpp"

namespace attile::test {
namespace {

/// Calls check(problem, oracle, generator) for each seed, until one fails. The seed also picks the format.
void for_each_seed(std::uint64_t first, std::uint64_t count,
                   const std::function<void(const Problem&, const Oracle&, Generator&)>& check) {
  for (std::uint64_t seed = first; seed < first + count && !testing::Test::HasFailure(); ++seed) {
    Generator generator(seed);
    const Problem problem = generator.problem(formats[seed % formats.size()]);
    SCOPED_TRACE("seed " + std::to_string(seed) + ": " + problem.description() + "," + generator.chosen());
    const Oracle oracle(problem);
    for_each_backend([&] { check(problem, oracle, generator); });
  }
}

TEST(RandomOptions, OutputAgreesWithFloat64) {
  for_each_seed(0, 1200, [](const Problem& p, const Oracle& oracle, Generator&) {
    EXPECT_TRUE(oracle.accepts_output(p.output()));
  });
}

TEST(RandomOptions, StatesAgreeWholeAndSplitOverTheKeys) {
  for_each_seed(1'000'000, 400, [](const Problem& p, const Oracle& oracle, Generator& generator) {
    EXPECT_TRUE(oracle.accepts(p.merged()));
    if (p.options.packed) return;
    const std::vector<Index> cuts = generator.cuts(p);
    EXPECT_TRUE(oracle.accepts(p.merged(cuts))) << "cut at " << testing::PrintToString(cuts);
  });
}

TEST(RandomOptions, WeightsAndScoresAgreeWithFloat64) {
  for_each_seed(2'000'000, 120, [](const Problem& p, const Oracle& oracle, Generator&) {
    EXPECT_TRUE(oracle.accepts_weights(p.weights()));
    for (const ScoreStage stage : {ScoreStage::scaled, ScoreStage::capped, ScoreStage::biased, ScoreStage::masked}) {
      EXPECT_TRUE(oracle.accepts_scores(p.scores(stage), stage)) << "at stage " << int(stage);
    }
  });
}

TEST(RandomOptions, BitsDependOnNeitherThreadsNorLayoutOfTheOutput) {
  for_each_seed(3'000'000, 200, [](const Problem& p, const Oracle&, Generator&) {
    Problem other = p;
    other.options.threads = p.options.threads == 1 ? 4 : 1;
    other.out_layout = {};
    EXPECT_TRUE(same_bits(other.output(), p.output()));
  });
}

TEST(RandomOptions, TheOracleRejectsOneKeyTooFew) {
  for (const Format& format : formats) {
    const Problem whole(format, {.queries = 20, .keys = 200});
    Problem cut_short = whole;
    cut_short.options.key_lengths = {199};
    const Oracle oracle(whole);
    EXPECT_FALSE(oracle.accepts_output(cut_short.output())) << format.name;
    EXPECT_FALSE(oracle.accepts_weights(cut_short.weights())) << format.name;
  }
}

}  // namespace
}  // namespace attile::test

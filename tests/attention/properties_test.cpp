// What holds for any input, checked without the oracle.
#include "attile/positions/alibi.hpp"
#include "problem.hpp"

namespace attile::test {
namespace {

/// Between two results that were each rounded.
Tolerance between_runs(const Problem& p) {
  const Tolerance one = p.tolerance(1);
  return {2 * one.relative, 2 * one.absolute};
}

/// The problem over queries [first_query, end_query) and keys [first_key, end_key) of one sequence.
Problem part_of(const Problem& whole, Index sequence, Shape<2> queries, Shape<2> keys) {
  Problem part = whole;
  part.q = Doubles(whole.q.slice(0, sequence, sequence + 1).slice(2, queries[0], queries[1]));
  part.k = Doubles(whole.k.slice(0, sequence, sequence + 1).slice(2, keys[0], keys[1]));
  part.v = Doubles(whole.v.slice(0, sequence, sequence + 1).slice(2, keys[0], keys[1]));
  return part;
}

/// Which keys each query sees, as rows of 0 and 1. One-hot values make the output show it.
void expect_picture(Index queries, Index keys, const Options& options, const std::string& expected) {
  for (const Index heads : {1, 24}) {
    for_each_format({.heads = heads, .kv_heads = 1, .queries = queries, .keys = keys, .value_dim = keys},
                    [&](Problem& p) {
                      p.options = options;
                      fill(p.v, [](const Shape<4>& at) { return at[2] == at[3] ? 1 : 0; });
                      for (const Doubles& result : {p.output(), p.weights()}) {
                        std::string picture;
                        for (Index i = 0; i < queries; ++i) {
                          if (i > 0) picture += ' ';
                          for (Index j = 0; j < keys; ++j) picture += result(0, heads - 1, i, j) == 0 ? '0' : '1';
                        }
                        EXPECT_EQ(picture, expected);
                      }
                    });
  }
}

TEST(Positions, TheLastQuerySitsAtTheLastKey) {
  expect_picture(2, 5, {.causal = true}, "11110 11111");
  expect_picture(2, 5, {.causal = true, .query_offsets = {0}}, "10000 11000");
  expect_picture(3, 2, {.causal = true}, "10 11 11");
  expect_picture(3, 2, {.causal = true, .query_offsets = {-1}}, "00 10 11");
}

TEST(Positions, WindowsCountAsTheirNamesSay) {
  expect_picture(4, 5, {.window = Window::last(3)}, "11000 11100 01110 00111");
  expect_picture(3, 5, {.window = Window::around(1), .query_offsets = {0}}, "11000 11100 01110");
  expect_picture(2, 5, {.window = Window::between(0, 2), .query_offsets = {1}}, "01110 00111");
  expect_picture(2, 6, {.window = Window::last(2).keeping_first(1), .key_starts = {1}}, "010110 010011");
}

TEST(Positions, APrefixIsSeenBothWays) {
  expect_picture(4, 4, {.causal = true, .prefix_lengths = {2}}, "1100 1100 1110 1111");
  expect_picture(4, 4, {.causal = true, .prefix_lengths = {2}, .key_starts = {1}}, "0110 0110 0110 0111");
}

TEST(Positions, PaddedNewTokensFollowTheCache) {
  std::string expected;
  for (std::size_t row = 0; row < 8; ++row) {
    const std::size_t seen = row < 3 ? 101 + row : 0;
    expected.append(row > 0 ? 1 : 0, ' ').append(seen, '1').append(110 - seen, '0');
  }
  expect_picture(8, 110, {.causal = true, .key_lengths = {103}, .query_lengths = {3}}, expected);
}

TEST(Properties, WeightsSumToOne) {
  for_each_path([](Problem& p) {
    p.options = {.causal = true, .alibi_slopes = alibi_slopes(4), .softcap = 3};
    const Doubles weights = p.weights();
    const Eigen::VectorXd sums = weights.reshape({8 * p.sizes.queries, p.sizes.keys}).matrix().rowwise().sum();
    EXPECT_TRUE(is_close(sums, Eigen::VectorXd::Ones(sums.size()), p.tolerance(1)));
  });
}

TEST(Properties, PermutingTokensPermutesTheOutputUntilPositionsAreAdded) {
  for_each_format({.queries = 70, .keys = 70}, [](Problem& p) {
    const auto permuted = [](const Doubles& x) {
      Doubles result(x.shape());
      fill(result, [&](const Shape<4>& at) { return x(0, 0, at[2] * 27 % 70, at[3]); });
      return result;
    };
    Problem shuffled = p;
    for (Doubles* input : {&shuffled.q, &shuffled.k, &shuffled.v}) *input = permuted(*input);
    EXPECT_TRUE(is_close(shuffled.output(), permuted(p.output()), between_runs(p)));
    p.options.alibi_slopes = shuffled.options.alibi_slopes = {0.5F};
    EXPECT_FALSE(is_close(shuffled.output(), permuted(p.output()), {.absolute = 0.1}));
  });
}

TEST(Properties, TheFutureNeverChangesThePast) {
  for_each_path([](Problem& p) {
    p.options.causal = true;
    const Doubles before = p.output();
    const Index past = p.sizes.queries / 2, first_future_key = p.sizes.keys - p.sizes.queries + past;
    fill(p.q.slice(2, past, p.sizes.queries), 100);
    fill(p.k.slice(2, first_future_key, p.sizes.keys), 100);
    fill(p.v.slice(2, first_future_key, p.sizes.keys), -100);
    const Doubles after = p.output();
    EXPECT_TRUE(same_bits(after.slice(2, 0, past), before.slice(2, 0, past)));
    EXPECT_FALSE(same_bits(after, before));
  });
}

TEST(Properties, ASequenceIsTheSameAlonePaddedAndPacked) {
  for_each_format({.heads = 2, .queries = 150, .keys = 150}, [](Problem& p) {
    p.options = {.causal = true,
                 .window = Window::last(30).keeping_first(2),
                 .prefix_lengths = {5},
                 .alibi_slopes = {0.25F, 0.01F}};
    const Options shared = p.options;
    const auto expect_rows_as_alone = [&](Index begin, Index end) {
      Problem alone = part_of(p, 0, {begin, end}, {begin, end});
      alone.options = shared;
      const Doubles out = p.output();
      EXPECT_TRUE(is_close(out.slice(2, begin, end), alone.output(), between_runs(p))) << begin << " to " << end;
    };
    p.options.key_starts = {67};
    expect_rows_as_alone(67, 150);
    p.options = shared;
    p.options.key_lengths = p.options.query_lengths = {83};
    expect_rows_as_alone(0, 83);
    p.options = shared;
    p.options.key_lengths = {3, 0, 83, 60};
    p.options.packed = true;
    expect_rows_as_alone(3, 86);
  });
}

TEST(Properties, TokenByTokenInChunksAndAllAtOnceAgree) {
  for_each_format({.heads = 2, .kv_heads = 1, .queries = 80, .keys = 80}, [](Problem& p) {
    p.options = {.causal = true,
                 .window = Window::last(70),
                 .alibi_slopes = {0.1F, 0.01F},
                 .sinks = {1, -1},
                 .softcap = 4,
                 .dropout = {.probability = 0.2, .seed = 7}};
    const Doubles whole = p.output();
    for (const Index chunk : {1, 16}) {
      for (Index end = chunk; end <= 80; end += chunk) {
        EXPECT_TRUE(is_close(part_of(p, 0, {end - chunk, end}, {0, end}).output(), whole.slice(2, end - chunk, end),
                             between_runs(p)));
      }
    }
  });
}

TEST(Bits, DependOnNeitherTheThreadCountNorTheExecutor) {
  for (const Sizes& sizes : {Sizes{.heads = 4, .kv_heads = 1, .keys = 5000}, Sizes{.queries = 30, .keys = 1500},
                             Sizes{.heads = 2, .queries = 397, .keys = 397}}) {
    for_each_format(sizes, [](Problem& p) {
      p.options = {.causal = true, .window = Window::last(p.sizes.keys * 3 / 4), .threads = 1};
      const Doubles alone = p.output();
      for (const int threads : {2, 3, 64}) {
        BackwardsExecutor executor(threads);
        p.options.threads = threads;
        for (Executor* pool : {static_cast<Executor*>(nullptr), static_cast<Executor*>(&executor)}) {
          p.options.executor = pool;
          EXPECT_TRUE(same_bits(p.output(), alone)) << threads << (pool ? " of the host's threads" : " threads");
        }
      }
    });
  }
}

TEST(Bits, DependOnNeitherTheBatchSizeNorTheNeighbours) {
  for (const Shape<2>& tokens : {Shape<2>{1, 1300}, {5, 700}, {110, 150}}) {
    const Index queries = tokens[0], keys = tokens[1];
    for_each_format({.batch = 5, .heads = 2, .kv_heads = 1, .queries = queries, .keys = keys, .dim = 8},
                    [&](Problem& p) {
                      p.options = {.causal = true,
                                   .key_lengths = {keys, 1, keys - 37, 0, keys / 2},
                                   .query_lengths = {queries, 1, queries, 0, queries / 2}};
                      fill(p.v.slice(0, 1, 2), nan);
                      const Doubles together = p.output();
                      for (const Index sequence : {0, 2, 4}) {
                        Problem alone = part_of(p, sequence, {0, queries}, {0, keys});
                        alone.options.key_lengths = {p.options.key_lengths[std::size_t(sequence)]};
                        alone.options.query_lengths = {p.options.query_lengths[std::size_t(sequence)]};
                        EXPECT_TRUE(same_bits(alone.output(), together.slice(0, sequence, sequence + 1)))
                            << "sequence " << sequence;
                      }
                    });
  }
}

TEST(Bits, DoNotDependOnEarlierCalls) {
  for_each_path([](Problem& p) {
    p.options = {.causal = true, .threads = 1};
    const Doubles first = p.output();
    Problem poison(p.format, {.heads = 3, .queries = 67, .keys = 130, .dim = 33}, {.threads = 1});
    for (Doubles* input : {&poison.q, &poison.k, &poison.v}) input->fill(nan);
    poison.output();
    EXPECT_TRUE(same_bits(p.output(), first));
  });
}

}  // namespace
}  // namespace attile::test

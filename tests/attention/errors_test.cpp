// A bad argument is named, with the function and the shapes, and nothing is written.
#include "support/errors.hpp"
#include "attile/attile.hpp"
#include "attile/reference/attention.hpp"
#include "problem.hpp"

namespace attile::test {
namespace {

using Words = std::initializer_list<std::string_view>;

struct Arguments {
  Shape<4> q{2, 6, 5, 4}, k{2, 2, 7, 4}, v{2, 2, 7, 3};
};

void expect_refused(const Arguments& shapes, const Options& options, Words words) {
  const Doubles q(shapes.q), k(shapes.k), v(shapes.v);
  Doubles out = full<double>({q.shape(0), q.shape(1), q.shape(2), v.shape(3)}, 7);
  std::vector<std::pair<std::string, std::function<void()>>> calls{
      {"attention", [&] { attention(q, k, v, options); }},
      {"attention_into", [&] { attention_into(out, q, k, v, options); }},
      {"attention_state", [&] { attention_state(q, k, v, options); }},
      {"reference::attention", [&] { reference::attention(q, k, v, options); }}};
  if (std::equal(shapes.k.begin(), shapes.k.end() - 1, shapes.v.begin())) {  // V is not at fault
    calls.emplace_back("attention_weights", [&] { attention_weights(q, k, options); });
    calls.emplace_back("attention_scores", [&] { attention_scores(q, k, options); });
  }
  for (const auto& [name, call] : calls) {
    EXPECT_TRUE(is_refused(call, words)) << name << " with " << testing::PrintToString(words);
    EXPECT_TRUE(is_refused(call, {"attile::" + name + ":"}));
  }
  EXPECT_EQ(std::count(out.begin(), out.end(), 7), out.size());
}

void expect_refused(const Options& options, Words words) { expect_refused({}, options, words); }

TEST(BadArguments, ShapesThatDisagree) {
  expect_refused({.v = {2, 2, 8, 3}}, {}, {"[2, 2, 7, 4]", "[2, 2, 8, 3]"});
  expect_refused({.v = {2, 1, 7, 3}}, {}, {"[2, 2, 7, 4]", "[2, 1, 7, 3]"});
  expect_refused({.v = {1, 2, 7, 3}}, {}, {"[1, 2, 7, 3]"});
  expect_refused({.k = {2, 2, 7, 9}}, {}, {"[2, 6, 5, 4]", "[2, 2, 7, 9]"});
  expect_refused({.q = {3, 6, 5, 4}}, {}, {"[3, 6, 5, 4]", "[2, 2, 7, 4]"});
  expect_refused({.k = {2, 4, 7, 4}, .v = {2, 4, 7, 3}}, {}, {"heads", " 6", " 4"});
  expect_refused({.k = {2, 0, 7, 4}, .v = {2, 0, 7, 3}}, {}, {"heads", " 6", " 0"});
}

TEST(BadArguments, ListsOfTheWrongLength) {
  expect_refused({.causal = true, .prefix_lengths = {1, 1, 1}}, {"prefix_lengths", "3"});
  expect_refused({.key_lengths = {7, 7, 7}}, {"key_lengths", "3"});
  expect_refused({.query_lengths = {5, 5, 5}}, {"query_lengths", "3"});
  expect_refused({.key_starts = {0, 0, 0}}, {"key_starts", "3"});
  expect_refused({.query_offsets = {0, 0, 0}}, {"query_offsets", "3"});
  expect_refused({.alibi_slopes = {1, 1}}, {"alibi_slopes", "2", "6"});
  expect_refused({.sinks = {1, 1}}, {"sinks", "2", "6"});
}

TEST(BadArguments, LengthsOutOfRange) {
  constexpr Index most = std::numeric_limits<Index>::max();
  expect_refused({.key_lengths = {7, 8}}, {"key_lengths", "8"});
  expect_refused({.key_lengths = {-1, 7}}, {"key_lengths", "-1"});
  expect_refused({.query_lengths = {6, 5}}, {"query_lengths", "6"});
  expect_refused({.key_starts = {0, -2}}, {"key_starts", "-2"});
  expect_refused({.key_starts = {0, 8}}, {"key_starts", "8"});
  expect_refused({.causal = true, .prefix_lengths = {-3}}, {"prefix_lengths", "-3"});
  expect_refused({.query_offsets = {most}}, {"query_offsets"});
  expect_refused({.query_offsets = {-most - 1}}, {"query_offsets"});

  const Arguments one{.q = {1, 6, 5, 4}, .k = {1, 2, 7, 4}, .v = {1, 2, 7, 3}};
  expect_refused({.key_lengths = {2, 2}, .packed = true}, {"packed"});
  expect_refused(one, {.key_lengths = {4, 4}, .query_lengths = {1, 1}, .packed = true}, {"key_lengths"});
  expect_refused(one, {.key_lengths = {3, 3}, .packed = true}, {"lengths"});
  expect_refused(one, {.key_lengths = {most, most, 3}, .packed = true}, {"lengths"});
  expect_refused(one, {.key_lengths = {1, 1}, .query_lengths = {1}, .packed = true}, {"lengths"});
}

TEST(BadArguments, MasksThatDoNotBroadcast) {
  const auto all = [](int, int, int, int) { return true; };
  expect_refused({.mask = Tensor<bool, 4>({1, 1, 7, 5})}, {"mask", "[1, 1, 7, 5]"});
  expect_refused({.mask = Tensor<bool, 4>({3, 1, 1, 7})}, {"mask", "[3, 1, 1, 7]"});
  expect_refused({.bias = Tensor<float, 4>({1, 2, 5, 7})}, {"bias", "[1, 2, 5, 7]"});
  expect_refused({.bias = Tensor<float, 4>({1, 1, 5, 0})}, {"bias", "[1, 1, 5, 0]"});
  expect_refused({.block_mask = BlockMask::from_rule({1, 1, 5, 8}, all)}, {"block_mask", "[1, 1, 5, 8]"});
  expect_refused({.block_mask = BlockMask::from_rule({1, 1, 1, 7}, all)}, {"block_mask", "[1, 1, 1, 7]"});
}

TEST(BadArguments, NumbersThatMakeNoSense) {
  for (const double bad : {nan, inf, -inf}) {
    expect_refused({.scale = bad}, {"scale"});
    expect_refused({.alibi_slopes = std::vector<float>(6, float(bad))}, {"alibi_slopes"});
  }
  for (const double bad : {nan, inf}) expect_refused({.sinks = std::vector<float>(6, float(bad))}, {"sinks"});
  for (const double bad : {nan, -1.0}) {
    expect_refused({.temperature = bad}, {"temperature"});
    expect_refused({.softcap = bad}, {"softcap"});
    expect_refused({.clip = bad}, {"clip"});
    expect_refused({.dropout = {.probability = bad}}, {"dropout"});
  }
  expect_refused({.temperature = 0}, {"temperature"});
  expect_refused({.dropout = {.probability = 1}}, {"dropout"});
  expect_refused({.threads = -1}, {"threads", "-1"});
}

TEST(BadArguments, AnOutputOfTheWrongShape) {
  const Doubles x({1, 2, 5, 4});
  Doubles out({1, 2, 5, 3});
  EXPECT_TRUE(is_refused([&] { attention_into(out, x, x, x); }, {"attention_into", "[1, 2, 5, 3]", "[1, 2, 5, 4]"}));
}

TEST(BadArguments, AnOutputThatOverlapsAnInputOrItself) {
  Doubles memory = randn<double>({1, 1, 9, 4}, 1);
  const Doubles before = memory, x({1, 1, 4, 4});
  const View<double, 4> out = memory.slice(2, 0, 4), shifted = memory.slice(2, 3, 7);
  const View<double, 4> repeated(memory.data(), x.shape(), {0, 0, 0, 1}),
      folded(memory.data(), x.shape(), {0, 0, 3, 1});
  for (const auto& call : std::vector<std::function<void()>>{
           [&] { attention_into(out, shifted, x, x); }, [&] { attention_into(out, x, shifted, x); },
           [&] { attention_into(out, x, x, out); }, [&] { attention_into(out, x, x, x, {.bias = shifted}); },
           [&] { attention_into(repeated, x, x, x); }, [&] { attention_into(folded, x, x, x); }}) {
    EXPECT_TRUE(is_refused(call, {"attention_into", "out"}));
  }
  EXPECT_TRUE(same_bits(memory, before));
}

TEST(BadArguments, AnOutputMayInterleaveWithTheInputs) {
  Doubles fused = randn<double>({1, 2, 9, 16}, 1);  // each token's q, k, v and output side by side
  const auto part = [&](Index index) { return fused.slice(3, 4 * index, 4 * index + 4); };
  attention_into(part(3), part(0), part(1), part(2));
  EXPECT_TRUE(same_bits(part(3), attention(part(0), part(1), part(2))));
}

TEST(BadArguments, StatesThatDoNotBelongTogether) {
  const Doubles x({1, 1, 4, 4}), longer({1, 1, 5, 4});
  const auto state = attention_state(x, x, x);
  EXPECT_TRUE(
      is_refused([&] { merge(state, attention_state(longer, x, x)); }, {"merge", "[1, 1, 4, 4]", "[1, 1, 5, 4]"}));
  EXPECT_TRUE(
      is_refused([&] { merge(attention_state(x, x, x, {.sinks = {1}}), attention_state(x, x, x, {.sinks = {2}})); },
                 {"merge", "sinks"}));
}

TEST(ScoreRules, AreGivenRealIndicesOnly) {
  for_each_path([](Problem& p) {
    const Index queries = p.sizes.queries - 1, keys = p.sizes.keys - 7;
    p.options = {.causal = true, .key_lengths = {keys, 9}, .query_lengths = {queries, 1}, .key_starts = {3, 3}};
    p.options.score_rule = [=](double score, int b, int h, int i, int j) {
      if (b < 0 || b > 1 || h < 0 || h > 3 || i < 0 || i >= (b ? 1 : queries) || j < 3 || j >= (b ? 9 : keys)) {
        throw std::out_of_range(testing::PrintToString(std::array{b, h, i, j}));
      }
      return score;
    };
    p.output();
    p.scores(ScoreStage::biased);
  });
}

}  // namespace
}  // namespace attile::test

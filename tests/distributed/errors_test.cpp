// One rank goes wrong, and every rank must get an error. A rank that hung would run into the script's time limit.
#include "support/allocations.hpp"
#include "world.hpp"

namespace attile::test {
namespace {

/// Good arguments, for a case to spoil on the last rank.
struct Arguments {
  Partition partition = Partition::zigzag(8 * Index{ranks()}, ranks());
  Tensor<float, 4> q = values_of<float>({1, 2, 8, 4}, 1), k = full<float>({1, 2, 8, 4}, 1), v = k;
  Tensor<float, 4> out = full<float>({1, 2, 8, 4}, 7);
  Options options{.threads = 1};

  void ring() { distributed::ring_attention_into(out, world(), partition, q, k, v, options); }
  void sharded() { distributed::sharded_attention_into(out, world(), partition, q, k, v, options); }
};

void expect_all_refuse(std::string_view words, const std::function<void(Arguments&)>& spoil) {
  for (const auto call : {&Arguments::ring, &Arguments::sharded}) {
    Arguments spoiled;
    if (is_last_rank()) spoil(spoiled);
    EXPECT_TRUE(is_refused([&] { (spoiled.*call)(); }, {"attention_into", words}));
    EXPECT_TRUE(same_bits(spoiled.out, full<float>(spoiled.out.shape(), 7)));
    Arguments good;
    (good.*call)();
    EXPECT_TRUE(is_close(good.out, good.v)) << "after " << words;
  }
}

TEST(Errors, OneRanksBadArgumentIsEveryRanksError) {
  expect_all_refuse("a slice of 8 tokens", [](Arguments& a) { a.k = a.v = zeros<float>({1, 2, 9, 4}); });
  expect_all_refuse("differs from k's dim", [](Arguments& a) { a.k = zeros<float>({1, 2, 8, 5}); });
  expect_all_refuse("out is [1, 2, 8, 3]", [](Arguments& a) { a.out = full<float>({1, 2, 8, 3}, 7); });
  expect_all_refuse("partition is for 5 ranks", [](Arguments& a) { a.partition = Partition::zigzag(40, 5); });
  expect_all_refuse("threads is -1", [](Arguments& a) { a.options.threads = -1; });
  expect_all_refuse("key_lengths[0] is 99", [](Arguments& a) { a.options.key_lengths = {99}; });
}

TEST(Errors, OptionsThatCannotBeSplitAreRefused) {
  expect_all_refuse("packed is not supported", [](Arguments& a) { a.options.packed = true; });
  expect_all_refuse("dropout is not supported", [](Arguments& a) { a.options.dropout.probability = 0.1; });
  expect_all_refuse("score_rule is not supported",
                    [](Arguments& a) { a.options.score_rule = [](float score, int, int, int, int) { return score; }; });
  expect_all_refuse("block_mask is not supported", [](Arguments& a) {
    a.options.block_mask = BlockMask::from_rule({1, 1, 1, 1}, [](auto...) { return true; });
  });

  const Tensor<float, 4> x({2, 1, 1, 1});
  const std::vector<Partition> two(2, Partition::contiguous(ranks(), ranks())), three(3, two[0]);
  EXPECT_TRUE(
      is_refused([&] { distributed::sharded_attention(world(), two, x, x, x, {.bias = x}); }, {"one partition"}));
  EXPECT_TRUE(is_refused([&] { distributed::sharded_attention(world(), three, x, x, x); }, {"3 entries for 2"}));
  EXPECT_TRUE(
      is_refused([&] { distributed::ring_attention(world(), two[0], x, x, x, {}, {0}); }, {"block_bytes is 0"}));
  EXPECT_TRUE(is_refused([] { const distributed::Communicator none(MPI_COMM_NULL); }, {"MPI_COMM_NULL"}));
}

TEST(Errors, RanksMustAgreeOnShapes) {
  if (ranks() == 1) GTEST_SKIP();
  const auto all = [](Arguments& a, const Shape<4>& shape) { a.q = a.k = a.v = a.out = full<float>(shape, 7); };
  expect_all_refuse("the batch size: from 0 to 1", [&](Arguments& a) { all(a, {0, 2, 8, 4}); });
  expect_all_refuse("q's heads: from 2 to 3", [&](Arguments& a) { all(a, {1, 3, 8, 4}); });
  expect_all_refuse("k's heads: from 1 to 2", [](Arguments& a) { a.k = a.v = zeros<float>({1, 1, 8, 4}); });
  expect_all_refuse("q's dim: from 4 to 6", [](Arguments& a) { a.q = a.k = zeros<float>({1, 2, 8, 6}); });
  expect_all_refuse("v's dim: from 4 to 6", [](Arguments& a) { a.v = a.out = full<float>({1, 2, 8, 6}, 7); });
  expect_all_refuse("on the partition",
                    [](Arguments& a) { a.partition = Partition::contiguous(8 * ranks(), ranks()); });
  Arguments a;
  if (is_last_rank()) a.q = a.out = zeros<float>({1, 2, 1, 4});
  EXPECT_TRUE(is_refused([&] { a.sharded(); }, {"q's tokens: from 1 to 8"}));
}

TEST(Errors, RanksMustAgreeOnOptions) {
  if (ranks() == 1) GTEST_SKIP();
  const std::pair<std::string, Options> changes[]{{"causal", {.causal = true}},
                                                  {"window", {.window = Window::last(3)}},
                                                  {"prefix_lengths", {.prefix_lengths = {0}}},
                                                  {"key_lengths", {.key_lengths = {3}}},
                                                  {"query_lengths", {.query_lengths = {3}}},
                                                  {"key_starts", {.key_starts = {3}}},
                                                  {"query_offsets", {.query_offsets = {0}}},
                                                  {"mask", {.mask = zeros<bool>({1, 1, 1, 1})}},
                                                  {"bias", {.bias = zeros<float>({1, 1, 1, 1})}},
                                                  {"alibi_slopes", {.alibi_slopes = {1, 2}}},
                                                  {"sinks", {.sinks = {0, 0}}},
                                                  {"scale", {.scale = 0}},
                                                  {"temperature", {.temperature = 2}},
                                                  {"softcap", {.softcap = 2}},
                                                  {"clip", {.clip = 2}},
                                                  {"products", {.products = int16_products()}}};
  for (const auto& change : changes) {
    expect_all_refuse("disagree on " + change.first, [&](Arguments& a) { a.options = change.second; });
  }
}

TEST(Errors, RanksMustAgreeOnTypesAndCalls) {
  if (ranks() == 1) GTEST_SKIP();
  Arguments a;
  const auto refused = [](const char* words, const std::function<void()>& last, const std::function<void()>& others) {
    return is_refused(is_last_rank() ? last : others, {"disagree on", words});
  };
  const auto ring = [&](const auto& q, const auto& kv, Index block_bytes) {
    return
        [&a, q, kv, block_bytes] { distributed::ring_attention(world(), a.partition, q, kv, kv, {}, {block_bytes}); };
  };
  EXPECT_TRUE(refused("q's element type", ring(a.q.cast<bf16>(), a.k.cast<bf16>(), 1), ring(a.q, a.k, 1)));
  EXPECT_TRUE(refused("k's element type", ring(a.q, a.k.cast<bf16>(), 1), ring(a.q, a.k, 1)));
  EXPECT_TRUE(refused("block_bytes", ring(a.q, a.k, 2), ring(a.q, a.k, 1)));
  const std::function<void()> sharded = [&] { a.sharded(); };
  EXPECT_TRUE(refused(
      "which function", [&] { a.ring(); }, sharded));

  KVCache cache({.kv_heads = 2, .dim = 4});
  const SequenceId id = cache.add_sequence();
  const auto cached = [&] { distributed::sharded_attention_into(a.out, world(), a.partition, a.q, cache, id); };
  if (!is_last_rank()) cache.append(id, a.k, a.v);
  EXPECT_TRUE(is_refused(cached, {"the cache holds 0 tokens"}));
  if (is_last_rank()) cache.append(id, a.k, a.v);
  EXPECT_TRUE(refused("the cache's storage", cached, sharded));
}

TEST(Errors, ARankThatRunsOutOfMemoryAtAnyPointTellsTheOthers) {
  if (!can_fail_allocations()) GTEST_SKIP();
  for (const auto call : {&Arguments::ring, &Arguments::sharded}) {
    long failures = 0;
    for (int worst = 1; worst == 1; failures += worst) {
      Arguments a;
      int failed = 0;
      try {
        const auto body = [&] { (a.*call)(); };
        is_last_rank() ? void(failed = !succeeds_with_allocations(failures, body)) : body();
      } catch (const std::runtime_error& error) {
        failed = 1;
        EXPECT_NE(std::string_view(error.what()).find("failed: std::bad_alloc"), std::string_view::npos);
      }
      MPI_Allreduce(&failed, &worst, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
      EXPECT_EQ(failed, worst);
    }
    EXPECT_GT(failures, 3);
  }
}

}  // namespace
}  // namespace attile::test

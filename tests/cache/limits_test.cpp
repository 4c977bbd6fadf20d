// A cache's memory, and the calls that it refuses.
#include <cfenv>
#include <thread>

#include "caches.hpp"
#include "support/allocations.hpp"
#include "support/errors.hpp"

namespace attile::test {
namespace {

static_assert(std::is_nothrow_move_constructible_v<KVCache> && !std::is_copy_constructible_v<KVCache>);

TEST(CacheMemory, SixteenForksHoldTheirPrefixOnce) {
  KVCache cache({.kv_heads = 1, .dim = 8});
  const SequenceId root = cache.add_sequence();
  append_random(cache, root, 8192, 1);
  const Index prefix = cache.bytes_in_use();
  EXPECT_EQ(prefix, 8192 * 2 * 8 * 4);
  for (std::uint64_t i = 0; i < 16; ++i) append_random(cache, cache.fork(root), 1, i);
  cache.remove(root);
  EXPECT_EQ(cache.bytes_in_use(), prefix + 16 * cache.page_bytes());
  EXPECT_LT(cache.bytes_allocated(), 2 * prefix);
  for (const SequenceId id : cache.sequences()) cache.remove(id);
  EXPECT_EQ(cache.bytes_in_use(), 0);
}

TEST(CacheMemory, ASlidingCacheStopsGrowingAndCanAlwaysRollBack) {
  KVCache cache(
      {.kv_heads = 1, .dim = 8, .window = Window::last(40).keeping_first(4), .rollback_tokens = 8, .page_tokens = 16});
  const SequenceId id = cache.add_sequence();
  const Heads token = randn<float>({1, 1, 8}, 1);
  const auto run = [&](int steps) {
    for (int step = 0; step < steps; ++step) {
      for (int i = 0; i < 10; ++i) cache.append(id, token, token);
      cache.truncate(id, cache.length(id) - 9);
      ASSERT_LE(cache.bytes_in_use(), (1 + (40 + 8) / 16 + 1) * cache.page_bytes());
    }
  };
  run(200);
  EXPECT_EQ(bytes_allocated_by([&] { run(5000); }), 0U);
  EXPECT_EQ(cache.length(id), 5200);
}

TEST(CacheMemory, WarmAttentionAllocatesNothingSharedOrNotNorAsTheCacheGrows) {
  for_each_storage([](Storage storage) {
    KVCache cache({.kv_heads = 2, .dim = 16, .storage = storage});
    const SequenceId root = cache.add_sequence(), alone = cache.add_sequence();
    append_random(cache, root, 1100, 1);
    append_random(cache, alone, 900, 2);
    const SequenceId fork = cache.fork(root);
    const auto q = randn<float>({2, 4, 1, 16}, 1);
    Tensor<float, 4> out(q.shape());
    const auto bytes_beside = [&](SequenceId other) {
      return bytes_allocated_by([&] { attention_into(out, q, cache, {root, other}); });
    };
    std::thread([&] {  // whose scratch memory starts cold
      EXPECT_GT(bytes_beside(fork), 0U);
      EXPECT_EQ(bytes_beside(fork), 0U);
      EXPECT_EQ(bytes_beside(alone), 0U);
      append_random(cache, root, 500, 3);
      EXPECT_EQ(bytes_beside(fork), 0U);
    })
        .join();
  });
}

/// Two forks with a shared, partly filled page, whose next append slides, copies and grows.
KVCache two_sliding_forks(Index memory_limit) {
  KVCache cache({.kv_heads = 1, .dim = 16, .window = Window::last(6), .page_tokens = 4, .memory_limit = memory_limit});
  const SequenceId root = cache.add_sequence();
  append_random(cache, root, 22, 1);
  cache.fork(root);
  return cache;
}

TEST(CacheMemory, AnAppendPastTheLimitChangesNothing) {
  KVCache cache = two_sliding_forks(7 * 512);
  ASSERT_EQ(cache.page_bytes(), 512);
  const std::vector<float> before = all_contents(cache);
  const Index allocated = cache.bytes_allocated();
  const auto x = randn<float>({2, 1, 11, 16}, 1);
  EXPECT_THROW(cache.append(cache.sequences(), x, x), CacheFull);
  const auto endless = x[0].slice(1, 0, 1).broadcast({1, 2'000'000'000, 16});
  EXPECT_LT(bytes_allocated_by([&] { EXPECT_THROW(cache.append(SequenceId{0}, endless, endless), CacheFull); }),
            1U << 20);
  EXPECT_EQ(all_contents(cache), before);
  EXPECT_EQ(cache.bytes_allocated(), allocated);
  cache.append(cache.sequences(), x, x, {.lengths = {10, 10}});  // fits in the pages that slide out
  EXPECT_EQ(cache.bytes_in_use(), 7 * 512);
}

TEST(CacheMemory, AFailedAllocationChangesNothing) {
  if (!can_fail_allocations()) GTEST_SKIP() << "a sanitizer owns operator new";
  const auto x = randn<float>({2, 1, 100, 16}, 1);
  const std::array<std::function<void(KVCache&)>, 2> changes{[&](KVCache& cache) {
                                                               cache.append({SequenceId{0}, SequenceId{1}}, x, x);
                                                             },
                                                             [](KVCache& cache) { cache.fork(SequenceId{1}); }};
  for (const auto& change : changes) {
    KVCache expected = two_sliding_forks(0);
    const std::vector<float> before = all_contents(expected);
    const Index allocated = expected.bytes_allocated();
    change(expected);
    long allowed = 0;
    for (bool succeeded = false; !succeeded; ++allowed) {
      KVCache cache = two_sliding_forks(0);
      std::thread([&] { succeeded = succeeds_with_allocations(allowed, [&] { change(cache); }); }).join();
      if (!succeeded) {
        EXPECT_EQ(all_contents(cache), before) << allowed;
        EXPECT_EQ(cache.bytes_allocated(), allocated) << allowed;
        change(cache);
      }
      EXPECT_EQ(all_contents(cache), all_contents(expected)) << allowed;
    }
    EXPECT_GT(allowed, 2);
  }
}

TEST(CacheMemory, AnAppendIsWholeEvenIfNoThreadStarts) {
  struct Failing : Executor {
    int calls = 0;
    int threads() const override { return 2; }
    void parallel_for(int /*count*/, TaskRef /*task*/) override {
      ++calls;
      throw std::runtime_error("no threads");
    }
  } executor;
  KVCache cache({.kv_heads = 2, .dim = 64});
  const SequenceId id = cache.add_sequence();
  const Heads x = randn<float>({2, 500, 64}, 1);
  cache.append(id, x, x, {.executor = &executor});
  EXPECT_EQ(executor.calls, 1);
  EXPECT_TRUE(same_bits(cache.values(id), x));
}

TEST(CacheCalls, LeaveTheFloatingPointFlagsAlone) {
  const Heads x = randn<float>({1, 9, 16}, 1);
  for_each_storage([&](Storage storage) {
    std::feclearexcept(FE_ALL_EXCEPT);
    KVCache cache({.kv_heads = 1, .dim = 16, .storage = storage});
    const SequenceId id = cache.add_sequence();
    cache.append(id, x, x);
    attention(cache.keys(id), cache, id);
    EXPECT_EQ(std::fetestexcept(FE_ALL_EXCEPT), 0);
  });
}

TEST(CacheErrors, BadOptions) {
  const auto refused = [](const CacheOptions& options, std::string_view word) {
    return is_refused([&] { KVCache{options}; }, {"KVCache", word});
  };
  EXPECT_TRUE(refused({.dim = 8}, "kv_heads is 0"));
  EXPECT_TRUE(refused({.kv_heads = 1}, "dim is 0"));
  EXPECT_TRUE(refused({.kv_heads = 1, .dim = 8, .value_dim = -1}, "value_dim is -1"));
  EXPECT_TRUE(refused({.kv_heads = 1, .dim = 1025, .storage = Storage::int8}, "1024"));
  EXPECT_TRUE(refused({.kv_heads = 1, .dim = 8, .rollback_tokens = -1}, "rollback_tokens"));
  EXPECT_TRUE(refused({.kv_heads = 1, .dim = 8, .page_tokens = 0}, "page_tokens"));
  EXPECT_TRUE(refused({.kv_heads = 1, .dim = 8, .memory_limit = -1}, "memory_limit"));
}

TEST(CacheErrors, BadCallsNameTheCauseAndChangeNothing) {
  KVCache cache({.kv_heads = 2, .dim = 4, .window = Window::last(4), .page_tokens = 2});
  const SequenceId a = cache.add_sequence(), gone = cache.add_sequence(), b = cache.add_sequence();
  cache.remove(gone);
  append_random(cache, a, 20, 1);
  append_random(cache, a, 1, 2);
  const std::vector<float> before = all_contents(cache);
  auto x = randn<float>({2, 2, 3, 4}, 1);
  const Heads one(x[0]);
  const auto append = [&](List<SequenceId> ids, const AppendOptions& how) { cache.append(ids, x, x, how); };

  EXPECT_FALSE(cache.contains(gone));
  EXPECT_TRUE(is_refused([&] { cache.fork(gone); }, {"KVCache::fork", "no sequence 1"}));
  EXPECT_TRUE(is_refused([&] { cache.remove(gone); }, {"KVCache::remove", "no sequence 1"}));
  EXPECT_TRUE(is_refused([&] { append({a, gone}, {}); }, {"KVCache::append", "no sequence 1"}));
  EXPECT_TRUE(is_refused([&] { append({a, a}, {}); }, {"sequence 0 is named twice"}));
  EXPECT_TRUE(is_refused([&] { append(a, {}); }, {"[2, 2, 3, 4]", "[1, 2, 3, 4]"}));
  EXPECT_TRUE(is_refused([&] { cache.append(a, one, one.slice(1, 0, 2)); }, {"[1, 2, 3, 4]", "[1, 2, 2, 4]"}));
  EXPECT_TRUE(is_refused([&] { append({a, b}, {.lengths = {1}}); }, {"1 entries for 2"}));
  EXPECT_TRUE(is_refused([&] { append({a, b}, {.lengths = {1, 4}}); }, {"lengths[1] is 4"}));
  EXPECT_TRUE(is_refused([&] { append({a, b}, {.lengths = {-1, 1}}); }, {"lengths[0] is -1"}));
  EXPECT_TRUE(is_refused([&] { append({a, b}, {.threads = -1}); }, {"threads is -1"}));
  EXPECT_TRUE(is_refused(
      [&] {
        cache.append({a, b}, one, one, {.lengths = {2, 2}, .packed = true});
      },
      {"from token 2"}));
  const auto endless = one.slice(1, 0, 1).broadcast({2, detail::max_tokens, 4});
  EXPECT_TRUE(is_refused([&] { cache.append(a, endless, endless); }, {"limit of 2147483647 tokens"}));
  EXPECT_TRUE(is_refused([&] { cache.truncate(a, 22); }, {"KVCache::truncate", "22", "21 tokens"}));
  EXPECT_TRUE(is_refused([&] { cache.truncate(a, -1); }, {"length is -1"}));
  EXPECT_TRUE(is_refused([&] { cache.truncate(a, 18); }, {"tokens 0 to 15", "slid out", "rollback_tokens"}));

  EXPECT_TRUE(is_refused([&] { attention(one, cache, gone); }, {"attention", "no sequence 1"}));
  EXPECT_TRUE(is_refused([&] { attention(x, cache, b); }, {"batch size"}));
  EXPECT_TRUE(is_refused([&] { attention(one.slice(2, 0, 3), cache, b); }, {"dim 3", "dim 4"}));
  EXPECT_TRUE(is_refused([&] { attention(one.slice(0, 0, 1), cache, b); }, {"1 heads", "2 heads"}));
  EXPECT_TRUE(is_refused([&] { attention(one, cache, a); }, {"sequence 0", "tokens 0 to 15", "slid out"}));
  EXPECT_TRUE(is_refused([&] { attention(one.slice(1, 0, 1), cache, a, {.window = Window::last(6)}); }, {"slid out"}));
  EXPECT_TRUE(is_refused([&] { attention(x, cache, {a, b}, {.key_lengths = {21, 1}}); }, {"key_lengths[1]", "hold 0"}));
  EXPECT_TRUE(is_refused([&] { attention_into(x[0].slice(1, 0, 2), one, cache, b); }, {"out is [1, 2, 2, 4]"}));
  EXPECT_TRUE(is_refused([&] { attention_into(x, x, cache, {b, b}); }, {"attention_into", "overlap"}));
  EXPECT_EQ(all_contents(cache), before);
}

}  // namespace
}  // namespace attile::test

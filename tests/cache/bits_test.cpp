// With pages smaller than a block, whether a block happens to be copied or decoded must not show in the bits.
#include "caches.hpp"
#include "support/executor.hpp"

namespace attile::test {
namespace {

TEST(CacheBits, DoNotDependOnHowThreadsShareTheRows) {
  const auto k = randn<bf16>({1, 1, 400, 64}, 1);
  for_each_storage([&](Storage storage) {
    for (const Index page_tokens : {7, 16}) {
      KVCache cache({.kv_heads = 1, .dim = 64, .storage = storage, .page_tokens = page_tokens});
      const SequenceId id = cache.add_sequence();
      cache.append(id, k, k);
      const auto q = randn<bf16>({1, 1, 193, 64}, 2);  // whole panels, and one row over
      Tensor<bool, 4> mask({1, 1, 193, 400});
      detail::for_each_index(mask.shape(), [&](const Shape<4>& at) { mask(at) = at[2] % 192 == 0 || at[3] > 250; });
      for (Options options : {Options{.window = Window::last(150)}, Options{.window = Window::last(151)},
                              Options{.window = Window::last(12)}, Options{.mask = mask}}) {
        options.threads = 1;
        const auto alone = attention_state(q, cache, id, options);
        BackwardsExecutor executor(8);
        options.threads = 0;
        options.executor = &executor;
        EXPECT_TRUE(same_bits(attention_state(q, cache, id, options).weighted, alone.weighted)) << page_tokens;
      }
    }
  });
}

TEST(CacheBits, DoNotDependOnAHiddenNanAndASeenOneIsKept) {
  constexpr Index keys = 100, hidden = 20;
  const auto k = randn<bf16>({1, 1, keys, 64}, 1), q = randn<bf16>({1, 1, 2, 64}, 2);
  Tensor<bool, 4> mask = full<bool>({1, 1, 2, keys}, true);
  mask(0, 0, 0, hidden) = false;
  for_each_storage([&](Storage storage) {
    for (const Index page_tokens : {7, 16}) {
      const auto attend = [&](float value) {
        Tensor<bf16, 4> v = k;
        v(0, 0, hidden, 0) = bf16(value);
        KVCache cache({.kv_heads = 1, .dim = 64, .storage = storage, .page_tokens = page_tokens});
        const SequenceId id = cache.add_sequence();
        cache.append(id, k, v);
        return attention_state(q, cache, id, {.mask = mask}).weighted;
      };
      const Tensor<float, 4> clean = attend(0), poisoned = attend(not_a_number);
      EXPECT_TRUE(same_bits(poisoned.slice(2, 0, 1), clean.slice(2, 0, 1))) << page_tokens;
      EXPECT_TRUE(std::isnan(poisoned(0, 0, 1, 0))) << page_tokens;
    }
  });
}

}  // namespace
}  // namespace attile::test

// Attention over a cache is the formula over the stored numbers, however the tokens arrived.
#include <thread>

#include "attile/tensor/copy.hpp"
#include "caches.hpp"

namespace attile::test {
namespace {

constexpr Index story_tokens = 83;

/// Options for the queries from `begin` to `end`, once `end` tokens are in the cache.
using StepOptions = std::function<Options(Index begin, Index end)>;

StepOptions always(Options options) {
  options.causal = true;
  return [=](Index, Index) { return options; };
}

bool is_shown(Index head, Index position, Index key) { return (head + 2 * position + key) % 5 != 0; }

template <class T>
Tensor<T, 4> pairs_of(Index begin, Index end, const std::function<T(Index, Index, Index)>& value) {
  Tensor<T, 4> pairs({1, 4, end - begin, end});
  detail::for_each_index(pairs.shape(), [&](const Shape<4>& at) { pairs(at) = value(at[1], begin + at[2], at[3]); });
  return pairs;
}

std::vector<std::pair<const char*, StepOptions>> every_option() {
  return {
      {"causal", always({})},
      {"window", always({.window = Window::last(20)})},
      {"kept first", always({.window = Window::last(9).keeping_first(3)})},
      {"key_starts", always({.key_starts = {1}})},
      {"alibi", always({.alibi_slopes = {0.1F, 0.05F, 0.02F, 0}})},
      {"sinks", always({.sinks = {2, -1, 0, 4}})},
      {"scale", always({.scale = -0.1, .temperature = 0.5})},
      {"softcap and clip", always({.softcap = 2, .clip = 1.5})},
      {"dropout", always({.dropout = {.probability = 0.25, .seed = 7}})},
      {"lengths and offsets",
       [](Index begin, Index end) -> Options {
         return {.causal = true, .key_lengths = {std::min<Index>(end, 70)}, .query_offsets = {begin - 2}};
       }},
      {"mask",
       [](Index begin, Index end) -> Options {
         return {.causal = true, .mask = pairs_of<bool>(begin, end, is_shown)};
       }},
      {"block_mask",
       [](Index begin, Index end) -> Options {
         const auto rule = [=](int, int h, int i, int j) { return is_shown(h, begin + i, j); };
         return {.causal = true, .block_mask = BlockMask::from_rule({1, 4, end - begin, end}, rule)};
       }},
      {"bias",
       [](Index begin, Index end) -> Options {
         const auto value = [](Index h, Index position, Index j) { return float((h + position + 3 * j) % 7) / 4; };
         return {.causal = true, .bias = pairs_of<float>(begin, end, value)};
       }},
      {"score_rule",
       [](Index begin, Index) -> Options {
         const auto rule = [=]<class Real>(Real x, int, int, int i, int j) {
           return x / 2 + Real((begin + i + j) % 3);
         };
         return {.causal = true, .score_rule = rule};
       }},
  };
}

/// Appends and attends `chunk` tokens at a time.
Heads generate(const CacheOptions& how, const Heads& q, const Heads& k, const Heads& v, Index chunk,
               const StepOptions& options) {
  KVCache cache(how);
  const SequenceId id = cache.add_sequence();
  Heads out({q.shape(0), q.shape(1), v.shape(2)});
  for (Index begin = 0; begin < q.shape(1); begin += chunk) {
    const Index end = std::min(begin + chunk, q.shape(1));
    cache.append(id, k.slice(1, begin, end), v.slice(1, begin, end));
    attention_into(out.slice(1, begin, end), q.slice(1, begin, end), cache, id, options(begin, end));
  }
  return out;
}

TEST(Decode, TokenByTokenInChunksAndAllAtOnceAgreeForEveryOption) {
  const Heads q = randn<float>({4, story_tokens, 20}, 1);
  const Heads k = randn<float>({2, story_tokens, 20}, 2), v = randn<float>({2, story_tokens, 32}, 3);
  for_each_storage([&](Storage storage) {
    const auto [keys, values] = as_stored(storage, k, v);
    for (const auto& [name, options] : every_option()) {
      const auto expected = exact_attention(q, keys, values, options(0, story_tokens));
      for (const Index chunk : {Index{1}, Index{5}, Index{27}, story_tokens}) {
        const CacheOptions how{
            .kv_heads = 2, .dim = 20, .value_dim = 32, .storage = storage, .page_tokens = chunk == 5 ? 7 : 64};
        EXPECT_TRUE(is_close(generate(how, q, k, v, chunk, options), expected, output_tolerance<>))
            << name << ", in chunks of " << chunk;
      }
    }
  });
}

TEST(Decode, APrefixThatSeesItselfArrivesAsOneChunk) {
  const Heads q = randn<float>({2, 40, 8}, 1), k = randn<float>({2, 40, 8}, 2), v = randn<float>({2, 40, 8}, 3);
  const StepOptions options = always({.prefix_lengths = {10}});
  for_each_storage([&](Storage storage) {
    const auto [keys, values] = as_stored(storage, k, v);
    EXPECT_TRUE(is_close(generate({.kv_heads = 2, .dim = 8, .storage = storage}, q, k, v, 10, options),
                         exact_attention(q, keys, values, options(0, 40)), output_tolerance<>));
  });
}

TEST(Decode, ASlidingCacheIsAsRecomputingAfterItWrapsAndAfterChunksLongerThanItsWindow) {
  const Heads q = randn<float>({4, 200, 16}, 1), k = randn<float>({2, 200, 16}, 2), v = randn<float>({2, 200, 16}, 3);
  for_each_storage([&](Storage storage) {
    const auto [keys, values] = as_stored(storage, k, v);
    for (const Window window : {Window::last(1), Window::last(24), Window::last(10).keeping_first(5)}) {
      const auto expected = exact_attention(q, keys, values, {.causal = true, .window = window});
      for (const Index chunk : {1, 70}) {
        const CacheOptions how{.kv_heads = 2, .dim = 16, .storage = storage, .window = window, .page_tokens = 4};
        EXPECT_TRUE(is_close(generate(how, q, k, v, chunk, always({})), expected, output_tolerance<>)) << chunk;
      }
    }
  });
}

TEST(Decode, LongCachesOfAnyDimSplitOverThreadsWithTheSameBits) {
  for (const Index dim : {1, 3, 80, 576}) {
    const Index tokens = dim > 100 ? 1100 : 4200;
    const Heads q = randn<float>({3, 1, dim}, 1), k = randn<float>({1, tokens, dim}, 2);
    for_each_storage([&](Storage storage) {
      KVCache cache({.kv_heads = 1, .dim = dim, .storage = storage});
      const SequenceId id = cache.add_sequence();
      cache.append(id, k, k);
      const Heads out = attention(q, cache, id, {.threads = 1});
      EXPECT_TRUE(is_close(out, attention(q, cache.keys(id), cache.values(id)), output_tolerance<>)) << dim;
      EXPECT_TRUE(same_bits(attention(q, cache, id, {.threads = 3}), out)) << dim;
    });
  }
}

template <class T>
void expect_half_type_works(Storage storage) {
  const auto k = randn<T>({2, 70, 16}, 2), v = randn<T>({2, 70, 16}, 3);
  const Heads wide_k = k.template cast<float>(), wide_v = v.template cast<float>();
  const auto [keys, values] = as_stored(storage, wide_k, wide_v);
  KVCache cache({.kv_heads = 2, .dim = 16, .storage = storage, .page_tokens = 5});
  const SequenceId id = cache.add_sequence();
  cache.append(id, k, v);
  EXPECT_TRUE(same_bits(cache.keys(id), keys));
  Tolerance allowed = output_tolerance<T>;
  if (std::is_same_v<T, bf16> && storage == Storage::bfloat16) allowed.absolute += 2 * epsilon<bf16>;  // bf16 weights
  for (const Index queries : {1, 30}) {
    const auto q = randn<T>({4, queries, 16}, 1);
    const Heads wide_q = q.template cast<float>();
    EXPECT_TRUE(is_close(attention(q, cache, id, {.causal = true}),
                         exact_attention(wide_q, keys, values, {.causal = true}), allowed));
  }
}

TEST(Decode, EitherHalfTypeGoesWithEveryStorage) {
  for_each_storage(expect_half_type_works<bf16>);
  for_each_storage(expect_half_type_works<f16>);
}

TEST(Decode, TakesEigenMatricesAndDoubles) {
  const Eigen::MatrixXd k = to_matrix(randn<double>({37, 19}, 1));  // column-major
  const Eigen::MatrixXf rounded = k.cast<float>(), q = rounded.bottomRows(2);
  const HeadsView rows = view_of(rounded).with_rank<3>();
  for_each_storage([&](Storage storage) {
    KVCache cache({.kv_heads = 1, .dim = 19, .storage = storage});
    const SequenceId id = cache.add_sequence();
    cache.append(id, k, rounded);
    const auto [keys, values] = as_stored(storage, rows, rows);
    const auto expected = exact_attention(rows.slice(1, 35, 37), keys, values, {});
    const Eigen::MatrixXf out = attention(q, cache, id);
    EXPECT_TRUE(is_close(out, expected[0], output_tolerance<>));
  });
}

TEST(Decode, OneStepMixesPrefillAndDecodePackedOrPadded) {
  const std::vector<Index> before{0, 100, 64, 9, 33}, added{45, 1, 3, 0, 8};
  const Heads q = randn<float>({4, 60, 16}, 1), k = randn<float>({2, 60, 16}, 2), v = randn<float>({2, 60, 16}, 3);
  const auto padded = [&](const Heads& packed) {
    auto batch = full<float>({5, packed.shape(0), 45, 16}, not_a_number);
    for (Index i = 0, first = 0; i < 5; first += added.data()[i++]) {
      copy(batch[i].slice(1, 0, added.data()[i]), packed.slice(1, first, first + added.data()[i]));
    }
    return batch;
  };
  for_each_storage([&](Storage storage) {
    KVCache one({.kv_heads = 2, .dim = 16, .storage = storage}), other(one.options());
    for (KVCache* cache : {&one, &other}) {
      for (const Index tokens : before) append_random(*cache, cache->add_sequence(), tokens, std::uint64_t(tokens));
    }
    const std::vector<SequenceId> ids = one.sequences();
    one.append(ids, k, v, {.lengths = added, .packed = true});
    other.append(ids, padded(k), padded(v), {.lengths = added});
    EXPECT_EQ(all_contents(one), all_contents(other));

    const Heads out = attention(q, one, ids, {.causal = true, .query_lengths = added, .packed = true});
    const auto batch = attention(padded(q), other, ids, {.causal = true, .query_lengths = added});
    const auto [new_keys, new_values] = as_stored(storage, k, v);
    for (Index i = 0, first = 0; i < 5; first += added.data()[i++]) {
      const Index old = before.data()[i], count = added.data()[i];
      const Heads keys = one.keys(ids.data()[i]), values = one.values(ids.data()[i]);
      EXPECT_TRUE(same_bits(keys.slice(1, old, keys.shape(1)), new_keys.slice(1, first, first + count)));
      const auto expected =
          exact_attention(q.slice(1, first, first + count), keys, values, {.causal = true, .query_offsets = {old}});
      EXPECT_TRUE(is_close(out.slice(1, first, first + count), expected, output_tolerance<>)) << i;
      EXPECT_TRUE(is_close(batch[i].slice(1, 0, count), expected, output_tolerance<>)) << i;
      EXPECT_TRUE(same_bits(batch[i].slice(1, count, 45), zeros<float>({4, 45 - count, 16}))) << i;
    }
    EXPECT_TRUE(same_bits(out.slice(1, 57, 60), zeros<float>({4, 3, 16})));
  });
}

TEST(Decode, ForksAreAsCopies) {
  for_each_storage([](Storage storage) {
    KVCache cache({.kv_heads = 2, .dim = 16, .storage = storage});
    for (const Index prefix : {300, 1100}) {
      const SequenceId root = cache.add_sequence();
      append_random(cache, root, prefix, std::uint64_t(prefix));
      for (const Index own : {1, 7, 90}) append_random(cache, cache.fork(root), own, std::uint64_t(own));
    }
    const std::vector<SequenceId> ids = cache.sequences();
    const Options options{.causal = true, .sinks = {1, 5, -2, 0}, .softcap = 4};
    for (const Index queries : {1, 3}) {
      const auto q = randn<float>({8, 4, queries, 16}, 1);
      const auto out = attention(q, cache, ids, options), merged = attention_state(q, cache, ids, options).output();
      for (Index i = 0; i < 8; ++i) {
        const Heads keys = cache.keys(ids.data()[i]), values = cache.values(ids.data()[i]);
        const auto expected = exact_attention(q[i], keys, values, options);
        EXPECT_TRUE(is_close(out[i], expected, output_tolerance<>)) << i;
        EXPECT_TRUE(is_close(merged[i], expected, output_tolerance<>)) << i;
      }
    }
  });
}

TEST(Decode, NanInUnusedSlotsAndHiddenTokensIsAbsentButShowsWhereSeen) {
  for_each_storage([](Storage storage) {
    for (const Index queries : {1, 3, 40}) {
      const Heads q = randn<float>({2, queries, 16}, 1);
      Heads k = randn<float>({2, 75, 16}, 2), v = randn<float>({2, 75, 16}, 3);
      const auto [keys, values] = as_stored(storage, k, v);
      k(0, 20, 3) = v(0, 66, 0) = not_a_number;
      k(1, 66, 9) = v(1, 20, 15) = std::numeric_limits<float>::infinity();
      KVCache cache({.kv_heads = 2, .dim = 16, .storage = storage});
      const SequenceId id = cache.add_sequence();
      const Heads junk = full<float>({2, 128, 16}, not_a_number);
      cache.append(id, junk, junk);
      cache.truncate(id, 0);
      cache.append(id, k, v);

      auto mask = full<bool>({1, 1, 1, 75}, true);
      mask(0, 0, 0, 20) = mask(0, 0, 0, 66) = false;
      const Options options{.causal = true, .mask = mask};
      EXPECT_TRUE(
          is_close(attention(q, cache, id, options), exact_attention(q, keys, values, options), output_tolerance<>));
      for (const Window window : {Window{}, Window::last(20)}) {  // the bad key, and the bad value alone
        EXPECT_TRUE(std::isnan(attention(q, cache, id, {.window = window})(0, queries - 1, 0)));
      }
    }
  });
}

TEST(Decode, NoSequencesOrNoTokensGiveAnEmptyOutputOrZeros) {
  for_each_storage([](Storage storage) {
    KVCache cache({.kv_heads = 2, .dim = 4, .storage = storage});
    const auto none = zeros<float>({0, 2, 1, 4});
    cache.append({}, none, none);
    EXPECT_EQ(attention(none, cache, {}).shape(), none.shape());
    const SequenceId id = cache.add_sequence();
    append_random(cache, id, 0, 1);
    EXPECT_TRUE(same_bits(attention(randn<float>({2, 3, 4}, 1), cache, id), zeros<float>({2, 3, 4})));
    EXPECT_EQ(cache.bytes_allocated(), 0);
  });
}

TEST(Decode, ManyThreadsReadOneCache) {
  KVCache cache({.kv_heads = 2, .dim = 64, .storage = Storage::int8});
  const SequenceId id = cache.add_sequence();
  append_random(cache, id, 1500, 1);
  const Heads q = randn<float>({8, 1, 64}, 1), expected = attention(q, cache, id);
  std::array<std::thread, 3> readers;
  for (std::thread& reader : readers) {
    reader = std::thread([&] { EXPECT_TRUE(same_bits(attention(q, cache, id), expected)); });
  }
  for (std::thread& reader : readers) reader.join();
}

}  // namespace
}  // namespace attile::test

#include "world.hpp"

namespace attile::test {
namespace {

/// Whether this rank's result has the very bits of rank 0's.
template <class T>
testing::AssertionResult is_as_on_rank_0(const Tensor<T, 4>& out) {
  Tensor<T, 4> first = out;
  MPI_Bcast(first.data(), static_cast<int>(first.size() * Index{sizeof(T)}), MPI_BYTE, 0, MPI_COMM_WORLD);
  return same_bits(out, first);
}

/// A step of decoding: sequences of mixed length, each with its own partition or all with one.
template <Element T, Element Stored>
struct Step {
  Tensor<T, 4> q;
  Tensor<Stored, 4> k, v, own_k, own_v;
  std::vector<Partition> partitions;
  std::vector<Index> counts;
  Options options;
  Tensor<double, 4> expected;

  explicit Step(Dice dice) {
    const Index batch = dice.from(1, 3), kv_heads = dice.from(1, 2), heads = kv_heads * dice.from(1, 3);
    const Index queries = dice.one_in(2) ? 1 : dice.from(0, 20), dim = dice.from(1, 20), value_dim = dice.from(1, 20);
    const bool is_ragged = dice.one_in(2);
    std::vector<Index> lengths;
    for (Index i = 0; i < batch; ++i) {
      if (i == 0 || is_ragged) partitions.push_back(dice.partition(dice.from(0, dice.one_in(4) ? 5 : 200)));
      lengths.push_back(partitions.back().tokens());
      counts.push_back(partitions.back().count(my_rank()));
    }
    const Index longest = *std::max_element(lengths.begin(), lengths.end());
    const Index most = *std::max_element(counts.begin(), counts.end());
    q = values_of<T>({batch, heads, queries, dim}, dice.seed());
    k = values_of<Stored>({batch, kv_heads, longest, dim}, dice.seed());
    v = values_of<Stored>({batch, kv_heads, longest, value_dim}, dice.seed());
    own_k = full<Stored>({batch, kv_heads, most, dim}, Stored(NAN));
    own_v = full<Stored>({batch, kv_heads, most, value_dim}, Stored(NAN));
    for (Index i = 0; i < batch; ++i) {
      const Partition& partition = partitions.data()[is_ragged ? i : 0];
      for (const auto& [own, all] : {std::pair(own_k[i], k[i]), std::pair(own_v[i], v[i])}) {
        copy(own.slice(1, 0, counts.data()[i]), partition.take(all.slice(1, 0, partition.tokens()), my_rank()));
      }
    }
    options = dice.options(heads, queries, lengths, !is_ragged);
    Options padded = options;
    if (padded.key_lengths.empty()) padded.key_lengths = lengths;
    expected = oracle(q.template cast<double>(), k.template cast<double>(), v.template cast<double>(), padded);
  }

  void check(const Tensor<T, 4>& out) const {
    EXPECT_TRUE(is_close(out, expected, allowed_for<T>()));
    EXPECT_TRUE(is_as_on_rank_0(out));
  }
};

template <Element T, Element Stored = T>
void check_random_steps(std::uint64_t first_seed, int count) {
  for (std::uint64_t seed = first_seed; count-- > 0; ++seed) {
    SCOPED_TRACE(seed);
    const Step<T, Stored> step{Dice(seed)};
    step.check(distributed::sharded_attention(world(), step.partitions, step.q, step.own_k, step.own_v, step.options));
    if constexpr (!std::is_same_v<T, double>) {
      const Storage storage = std::is_same_v<Stored, float> ? Storage::float32 : Storage::bfloat16;
      KVCache cache({step.k.shape(1), step.k.shape(3), step.v.shape(3), storage, {}, 0, 16});
      if (is_last_rank()) cache.add_sequence();  // so that the ranks' ids differ
      std::vector<SequenceId> ids(step.counts.size());
      for (SequenceId& id : ids) id = cache.add_sequence();
      cache.append(ids, step.own_k, step.own_v, {.lengths = step.counts});
      step.check(distributed::sharded_attention(world(), step.partitions, step.q, cache, ids, step.options));
    }
  }
}

TEST(Sharded, MatchesTheFormulaWithAnyOptionsAndSlices) { check_random_steps<float>(0, 150); }
TEST(Sharded, MatchesItInDouble) { check_random_steps<double>(1000, 30); }
TEST(Sharded, MatchesItInAHalfType) { check_random_steps<bf16>(2000, 30); }

TEST(Sharded, DecodesOnFromAZigzagPromptInSlidingCaches) {
  const Index prompt = 160, tokens = 200;
  const auto x = values_of<float>({1, 2, tokens, 8}, 1);
  const Window window = Window::last(12).keeping_first(3);
  const auto all = x.cast<double>();
  const auto expected = oracle(all, all, all, {.window = window, .sinks = {0.5F, 2}});

  Partition partition = Partition::zigzag(prompt, ranks());
  KVCache cache({.kv_heads = 2, .dim = 8, .window = window, .page_tokens = 4});
  const SequenceId id = cache.add_sequence();
  const auto own = partition.take(x.slice(2, 0, prompt), my_rank());
  cache.append(id, own, own);
  Tensor<float, 4> out({1, 2, tokens - prompt, 8});
  for (Index token = prompt; token < tokens; ++token) {
    const auto next = x.slice(2, token, token + 1);
    const auto owner = static_cast<int>(token / 3 % ranks());
    partition.append(owner, 1);
    if (owner == my_rank()) cache.append(id, next, next);
    distributed::sharded_attention_into(out.slice(2, token - prompt, token - prompt + 1), world(), partition, next,
                                        cache, id, {.sinks = {0.5F, 2}});
  }
  EXPECT_TRUE(is_close(out, expected.slice(2, prompt, tokens), allowed_for<float>()));
  EXPECT_LT(cache.bytes_in_use(), cache.length(id) / 4 * cache.page_bytes());
}

}  // namespace
}  // namespace attile::test

// The steps of LSH attention's rounds: hash the keys, sort the tokens, and leave out the pairs that have met before.
#pragma once

#include "attile/ops/matmul.hpp"
#include "attile/variants/sparse/part.hpp"

namespace attile::detail::sparse::inline ATTILE_BUILD {

inline constexpr Index hashed_at_once = 128;

/// Appends a digit to each token's bucket: the index of the largest of [x, -x], for its `count` products x.
/// Tokens lie along the rows of `products`, and the loops have a fixed length, so that they become vectors.
inline void append_digits(const float* products, std::int32_t count, std::int32_t* buckets) {
  std::array<float, hashed_at_once> largest = filled<float, hashed_at_once>(-1);
  std::array<std::int32_t, hashed_at_once> digits{};
  for (std::int32_t index = 0; index < count; ++index, products += hashed_at_once) {
    for (std::size_t i = 0; i < digits.size(); ++i) {
      const float size = std::abs(products[i]);
      const std::int32_t digit = index + (-std::int32_t{products[i] < 0} & count);
      const std::int32_t wins = -std::int32_t{size > largest[i]};
      digits[i] ^= (digits[i] ^ digit) & wins;
      largest[i] = size > largest[i] ? size : largest[i];
    }
  }
  for (std::size_t i = 0; i < digits.size(); ++i) buckets[i] = buckets[i] * 2 * count + digits[i];
}

/// Each key's bucket: [kv_heads, rounds, tokens and a few more]. The sizes and directions are Lsh's.
inline Tensor<std::int32_t, 3> hash_keys(const Sequence& sequence, const std::vector<Index>& sizes,
                                         const Tensor<float, 3>& directions) {
  const AnyView k = sequence.key_rows(sequence.call.k);
  const Index dim = k.shape[3], pieces = ceil_div(sequence.tokens, hashed_at_once);
  const Index rounds = directions.shape(0), count = rounds * directions.shape(1);
  Tensor<std::int32_t, 3> buckets({k.shape[1], rounds, pieces * hashed_at_once});
  Team team(sequence.call.threading(), (dim + count) * hashed_at_once * Index{sizeof(float)});
  const double work = double(k.shape[1] * sequence.tokens) * double(count * (dim + 32));
  team.run(k.shape[1] * pieces, work, [&](Index task, std::byte* spare) {
    const Index head = task / pieces, first = task % pieces * hashed_at_once;
    const View<float, 2> products(reinterpret_cast<float*>(spare), {count, hashed_at_once});
    const View<float, 2> keys(products.data() + products.size(), {hashed_at_once, dim});
    for (Index i = 0; i < hashed_at_once; ++i) {
      const std::byte* const key = k.row(0, head, std::min(first + i, sequence.tokens - 1));
      read_elements(key, k.type, k.strides[3], dim, keys.data() + i * dim);
    }
    matmul_into(products, directions.reshape({count, dim}), keys.transpose(), {1});
    for (Index round = 0, row = 0; round < rounds; ++round) {
      for (const Index size : sizes) {
        append_digits(&products(row, 0), std::int32_t(size / 2), &buckets(head, round, first));
        row += size / 2;
      }
    }
  });
  return buckets;
}

/// One head's tokens in one round's order, where the keys that a token sees are one run.
struct LshRound {
  /// A token's index in that order, and its run, which under a causal mask ends before it.
  struct Place {
    std::int32_t rank, begin, end;
  };
  std::vector<Index> order;
  std::vector<Place> places;  ///< by position

  /// A counting sort, which keeps a bucket's tokens in the order of their positions.
  void sort(const std::int32_t* buckets, Index tokens, Index chunk, bool causal) {
    std::vector<Index> starts(static_cast<std::size_t>(*std::max_element(buckets, buckets + tokens)) + 2);
    for (Index token = 0; token < tokens; ++token) ++starts.data()[buckets[token] + 1];
    for (std::size_t bucket = 1; bucket < starts.size(); ++bucket) starts[bucket] += starts[bucket - 1];
    std::vector<Index> next = starts;
    order.resize(static_cast<std::size_t>(tokens));
    places.resize(order.size());
    for (Index token = 0; token < tokens; ++token) {
      const Index bucket = buckets[token], rank = next.data()[bucket]++, own_chunk = rank / chunk * chunk;
      const Range run = Range{starts.data()[bucket], starts.data()[bucket + 1]}.within(
          {own_chunk - chunk, causal ? rank : own_chunk + chunk});
      order.data()[rank] = token;
      places.data()[token] = {std::int32_t(rank), std::int32_t(run.begin), std::int32_t(run.end)};
    }
  }
};

/// What each token sees in rounds[last], in that round's order, less itself and what it saw in an earlier round.
inline BlockMask new_keys(const LshRound* rounds, Index last) {
  const std::vector<Index>& order = rounds[last].order;
  const auto tokens = Index(order.size());
  Tensor<LshRound::Place, 2> places({last + 1, tokens}, uninitialized);
  for_each_index(places.shape(),
                 [&](const Shape<2>& at) { places(at) = rounds[at[0]].places.data()[order.data()[at[1]]]; });
  return painted(tokens, tokens, [&](Band& band) {
    for (Index query = band.queries().begin; query < band.queries().end; ++query) {
      const Range run{places(last, query).begin, places(last, query).end};
      for (Index first = run.begin & -block_keys; first < run.end; first += block_keys) {
        const Range keys = run.within({first, first + block_keys});
        KeySet seen = 0;
        for (Index round = 0; round < last; ++round) {
          const LshRound::Place* const earlier = &places(round, 0);
          const auto [rank, begin, end] = earlier[query];
          for (Index key = keys.begin; key < keys.end; ++key)
            seen |= KeySet{std::uint32_t(earlier[key].rank - begin) < std::uint32_t(end - begin)} << (key - first);
        }
        band.show({query, query + 1}, first / block_keys,
                  key_set(keys, first) & ~seen & ~key_set({query, query + 1}, first));
      }
    }
  });
}

/// The tokens that see no other in any round.
inline std::vector<Index> lonely_tokens(const LshRound* rounds, Index count, bool causal) {
  std::vector<Index> lonely;
  for (std::size_t token = 0; token < rounds->order.size(); ++token) {
    const auto sees_another = [&](const LshRound& round) {
      return round.places[token].end - round.places[token].begin > (causal ? 0 : 1);
    };
    if (std::none_of(rounds, rounds + count, sees_another)) lonely.push_back(Index(token));
  }
  return lonely;
}

}  // namespace attile::detail::sparse::inline ATTILE_BUILD

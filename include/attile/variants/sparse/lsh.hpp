// Reformer's LSH attention (Kitaev et al., 2020). Each round hashes the tokens by direction, sorts them by bucket and
// cuts that order into chunks; a token sees those of its bucket in its own chunk and the one before. The result is one
// softmax over the keys of all rounds, each counted once. A token sees itself only if it sees nothing else.
#pragma once

#include "attile/ops/matmul.hpp"
#include "attile/ops/normalize.hpp"
#include "attile/variants/sparse/attention.hpp"

namespace attile {

/// Queries and keys are the same tokens, and a token's bucket is its key's. In Reformer, k is unit_rows(q).
struct Lsh {
  Index rounds = 4;
  Index chunk = 64;
  /// A power of two from 2 up; 0 for the least that puts at most half a chunk in the average bucket.
  Index buckets = 0;
  std::uint64_t seed = 0;

  /// A hash into b buckets takes b / 2 products for each token, which would be quadratic in all. So a bucket's number
  /// is made of digits, each a hash of its own into at most 64. These are their sizes, the most significant first.
  std::vector<Index> hash_sizes(Index tokens) const {
    const auto wanted = static_cast<std::uint64_t>(buckets > 0 ? buckets : detail::ceil_div(2 * tokens, chunk));
    std::vector<Index> sizes;
    for (auto rest = std::max<Index>(Index(std::bit_ceil(wanted)), 2); rest > 1; rest /= sizes.back())
      sizes.push_back(std::min<Index>(rest, 64));
    return sizes;
  }

  /// [rounds, directions, dim]: for each digit in turn, half as many as its size. Every head has the same.
  Tensor<float, 3> directions(Index tokens, Index dim) const {
    Index count = 0;
    for (const Index size : hash_sizes(tokens)) count += size / 2;
    return randn<float>({rounds, count, dim}, seed);
  }
};

inline namespace ATTILE_BUILD {

/// Each row over its length. A row of zeros stays so.
template <Array X>
auto unit_rows(const X& x, const Threading& threading = {}) {
  using Real = Accumulator<ScalarOf<X>>;
  const detail::Input<X> input(x);
  detail::check_threading("unit_rows", threading);
  auto out = detail::make_like<X>(input.view().shape());
  const Index dim = input.view().shape().back();
  const Tensor<Real, 1> weight = full<Real>({dim}, 1 / std::sqrt(Real(std::max<Index>(dim, 1))));
  detail::normalize<Real>(view_of(out), input.view(), detail::Plane::of(weight.view(), 0, 0), {},
                          std::numeric_limits<Real>::min(), false, threading);
  return out;
}

}  // namespace ATTILE_BUILD

namespace detail::sparse {

template <>
inline constexpr bool depends_on_content<Lsh> = true;

inline namespace ATTILE_BUILD {

inline void check_pattern(const Lsh& pattern, const Call& call) {
  call.check("Lsh::rounds", pattern.rounds, 1, 256);
  call.check("Lsh::chunk", pattern.chunk, 1);
  call.check("Lsh::buckets", pattern.buckets, 0, Index{1} << 24);
  if (pattern.buckets == 1 || (pattern.buckets & (pattern.buckets - 1)) != 0)
    fail(call.function, {"Lsh::buckets is ", pattern.buckets, ", but must be a power of two from 2 up, or 0"});
  if (call.has_pair_arrays()) {
    fail(call.function, {"Lsh sorts the tokens, so it takes no mask, bias or alibi_slopes; give padding as key_lengths "
                         "or key_starts"});
  }
}

inline constexpr Index hashed_at_once = 128;

/// Appends a digit to each token's bucket: the index of the largest of [x, -x], for its `count` products x.
/// Tokens lie along the rows of `products`, and the loops have a fixed length, so that they become vectors.
inline void append_digits(const float* products, std::int32_t count, std::int32_t* buckets) {
  std::array<float, hashed_at_once> largest = filled<float, hashed_at_once>(-1);
  std::array<std::int32_t, hashed_at_once> digits{};
  for (std::int32_t index = 0; index < count; ++index, products += hashed_at_once) {
    for (std::size_t i = 0; i < digits.size(); ++i) {
      const float size = std::abs(products[i]);
      const std::int32_t digit = index + (-std::int32_t{products[i] < 0} & count),
                         wins = -std::int32_t{size > largest[i]};
      digits[i] ^= (digits[i] ^ digit) & wins;
      largest[i] = size > largest[i] ? size : largest[i];
    }
  }
  for (std::size_t i = 0; i < digits.size(); ++i) buckets[i] = buckets[i] * 2 * count + digits[i];
}

/// [kv_heads, rounds, tokens and a few more]
inline Tensor<std::int32_t, 3> hash_keys(const Lsh& pattern, const Sequence& sequence) {
  const AnyView k = sequence.key_rows(sequence.call.k);
  const Index dim = k.shape[3], pieces = ceil_div(sequence.tokens, hashed_at_once);
  const std::vector<Index> sizes = pattern.hash_sizes(sequence.tokens);
  const Tensor<float, 3> directions = pattern.directions(sequence.tokens, dim);
  const Index count = pattern.rounds * directions.shape(1);
  Tensor<std::int32_t, 3> buckets({k.shape[1], pattern.rounds, pieces * hashed_at_once});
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
    for (Index round = 0, row = 0; round < pattern.rounds; ++round) {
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

inline Parts parts_of(const Lsh& pattern, const Sequence& sequence) {
  const Call& call = sequence.call;
  if (sequence.queries.size() != sequence.tokens) {
    fail(call.function, {"Lsh needs a query for each key, but sequence ", sequence.index, " has ",
                         sequence.queries.size(), " for ", sequence.tokens, " keys"});
  }
  const Tensor<std::int32_t, 3> buckets = hash_keys(pattern, sequence);
  const Index tasks = call.kv_heads() * pattern.rounds;
  const double work = 4096 * double(tasks) * double(sequence.tokens);
  std::vector<LshRound> rounds(static_cast<std::size_t>(tasks));
  Team team(call.threading());
  team.run(tasks, work, [&](Index task, std::byte* /*spare*/) {
    rounds.data()[task].sort(buckets.data() + task * buckets.shape(2), sequence.tokens, pattern.chunk,
                             call.options.causal);
  });
  Parts parts(rounds.size());
  team.run(tasks, work, [&](Index task, std::byte* /*spare*/) {
    const Index head = task / pattern.rounds, round = task % pattern.rounds;
    const Tokens sorted = Tokens::listed(rounds.data()[task].order);
    parts.data()[task] = {.queries = sorted,
                          .keys = sorted,
                          .adds = round > 0,
                          .mask = new_keys(rounds.data() + task - round, round),
                          .kv_head = head};
  });
  for (Index head = 0; head < call.kv_heads(); ++head) {
    const Tokens lonely =
        Tokens::listed(lonely_tokens(rounds.data() + head * pattern.rounds, pattern.rounds, call.options.causal));
    if (lonely.count > 0)
      parts.push_back({.queries = lonely, .keys = lonely, .window = Window::around(0), .kv_head = head});
  }
  return parts;
}

}  // namespace ATTILE_BUILD
}  // namespace detail::sparse
}  // namespace attile

// Reformer's LSH attention (Kitaev et al., 2020). Each round hashes the tokens by direction, sorts them by bucket and
// cuts that order into chunks; a token sees those of its bucket in its own chunk and the one before. The result is one
// softmax over the keys of all rounds, each counted once. A token sees itself only if it sees nothing else.
#pragma once

#include "attile/ops/normalize.hpp"
#include "attile/variants/sparse/attention.hpp"
#include "attile/variants/sparse/lsh_rounds.hpp"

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
    if (chunk < 1) detail::fail("Lsh::hash_sizes", {"chunk is ", chunk, ", but must be at least 1"});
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

inline Parts parts_of(const Lsh& pattern, const Sequence& sequence) {
  const Call& call = sequence.call;
  if (sequence.queries.size() != sequence.tokens) {
    fail(call.function, {"Lsh needs a query for each key, but sequence ", sequence.index, " has ",
                         sequence.queries.size(), " for ", sequence.tokens, " keys"});
  }
  const Tensor<std::int32_t, 3> buckets =
      hash_keys(sequence, pattern.hash_sizes(sequence.tokens), pattern.directions(sequence.tokens, call.k.shape[3]));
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

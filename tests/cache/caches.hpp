// What the cache's tests share.
#pragma once

#include <functional>

#include "attile/attention/attention.hpp"
#include "attile/cache/attend.hpp"
#include "attile/tensor/random.hpp"
#include "support/backends.hpp"
#include "support/compare.hpp"

namespace attile::test {

using Heads = Tensor<float, 3>;  // [heads, tokens, dim]
using HeadsView = View<const float, 3>;

inline constexpr std::array storages{Storage::float32, Storage::bfloat16, Storage::float16, Storage::int8};
inline constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

/// Calls body(storage) for each storage type on each back end.
void for_each_storage(const std::function<void(Storage)>& body);

/// Appends normal numbers.
void append_random(KVCache& cache, SequenceId id, Index tokens, std::uint64_t seed);

/// What a cache of this storage type makes of the keys and values.
std::pair<Heads, Heads> as_stored(Storage storage, const HeadsView& k, const HeadsView& v);

/// The formula, in float64.
Tensor<double, 3> exact_attention(const HeadsView& q, const HeadsView& k, const HeadsView& v, const Options& options);

/// For an output of type T over standard normal inputs: terms reach 4, and a score's rounding is a weight's too.
template <class T = float>
inline constexpr Tolerance output_tolerance = tolerance<T>(4, 32);

/// Everything that a user can see of a cache, except its spare pages, as numbers.
std::vector<float> all_contents(const KVCache& cache);

}  // namespace attile::test

#include "caches.hpp"

#include "attile/reference/attention.hpp"

namespace attile::test {

void for_each_storage(const std::function<void(Storage)>& body) {
  for (const Storage storage : storages) {
    SCOPED_TRACE("storage " + std::to_string(int(storage)));
    for_each_backend([&] { body(storage); });
  }
}

void append_random(KVCache& cache, SequenceId id, Index tokens, std::uint64_t seed) {
  const CacheOptions& options = cache.options();
  cache.append(id, randn<float>({options.kv_heads, tokens, options.dim}, 2 * seed),
               randn<float>({options.kv_heads, tokens, options.value_dim}, 2 * seed + 1));
}

std::pair<Heads, Heads> as_stored(Storage storage, const HeadsView& k, const HeadsView& v) {
  if (storage == Storage::float32) return {Heads(k), Heads(v)};
  if (storage == Storage::bfloat16) return {k.cast<bf16>().cast<float>(), v.cast<bf16>().cast<float>()};
  if (storage == Storage::float16) return {k.cast<f16>().cast<float>(), v.cast<f16>().cast<float>()};
  // int8_test.cpp holds these against the numbers given.
  KVCache cache({.kv_heads = k.shape(0), .dim = k.shape(2), .value_dim = v.shape(2), .storage = storage});
  const SequenceId id = cache.add_sequence();
  cache.append(id, k, v);
  return {cache.keys(id), cache.values(id)};
}

Tensor<double, 3> exact_attention(const HeadsView& q, const HeadsView& k, const HeadsView& v, const Options& options) {
  return reference::attention(q.cast<double>(), k.cast<double>(), v.cast<double>(), options);
}

std::vector<float> all_contents(const KVCache& cache) {
  std::vector<float> numbers{float(cache.bytes_in_use())};
  for (const SequenceId id : cache.sequences()) {
    numbers.push_back(float(Index(id)));
    numbers.push_back(float(cache.length(id)));
    for (const Heads& rows : {cache.keys(id), cache.values(id)})
      numbers.insert(numbers.end(), rows.begin(), rows.end());
  }
  return numbers;
}

}  // namespace attile::test

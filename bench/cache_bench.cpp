// Decoding through a KVCache: beside plain K and V, in 8 bits, over forks, and against having no cache at all.
#include <cmath>

#include "support/layer.hpp"
#include "support/machine.hpp"
#include "support/timing.hpp"

namespace bench {
namespace {

using attile::Storage;

/// A step of a real model finds its cache in memory, so each step here reads the next of this many bytes of copies.
constexpr Index cold_bytes = Index{1} << 29;

/// A layer's K and V in a cache, many times over. With `forks`, a batch's sequences share all but their last token.
template <class T>
class ColdCache {
 public:
  ColdCache(Layer<T>& layer, Storage storage, bool forks = false)
      : layer_(layer), cache_({.kv_heads = layer.k.shape(1), .dim = layer.k.shape(3), .storage = storage}) {
    while (cache_.bytes_in_use() < cold_bytes) batches_.push_back(forks ? add_forks() : add_copies());
  }

  void step() {
    attile::attention_into(layer_.out, layer_.q, cache_, batches_[next_++ % batches_.size()], {.causal = true});
  }
  double bytes_of_a_batch() const { return double(cache_.bytes_in_use()) / double(batches_.size()); }

 private:
  using Batch = std::vector<attile::SequenceId>;

  Batch add_copies() {
    Batch ids(static_cast<std::size_t>(layer_.q.shape(0)));
    for (attile::SequenceId& id : ids) id = cache_.add_sequence();
    cache_.append(ids, layer_.k, layer_.v);
    return ids;
  }

  Batch add_forks() {
    const Index prefix = layer_.k.shape(2) - 1;
    Batch ids{cache_.add_sequence()};
    cache_.append(ids, layer_.k[0].slice(1, 0, prefix), layer_.v[0].slice(1, 0, prefix));
    while (std::ssize(ids) < layer_.q.shape(0)) ids.push_back(cache_.fork(ids.front()));
    cache_.append(ids, layer_.k.slice(2, prefix, prefix + 1), layer_.v.slice(2, prefix, prefix + 1));
    return ids;
  }

  Layer<T>& layer_;
  attile::KVCache cache_;
  std::vector<Batch> batches_;
  std::size_t next_ = 0;
};

/// The baseline is the caller's own K and V. The shares are the cache's.
template <class T>
void add_beside_plain(const std::string& type, Storage storage, const LayerShape& shape) {
  add("cache/" + type + "/" + shape.name, [=](benchmark::State& state) {
    Layer<T> layer(shape);
    const double bytes = 2.0 * double(layer.k.size()) * sizeof(T);
    std::vector<Layer<T>> plain(static_cast<std::size_t>(std::ceil(double(cold_bytes) / bytes)), layer);
    ColdCache<T> cached(layer, storage);
    std::size_t next = 0;
    compare(
        state, [&] { plain[next++ % plain.size()].run({.causal = true}); }, [&] { cached.step(); });
    const double seconds = state.counters["ratio"] * state.counters["baseline_ms"] / 1e3;
    state.counters["GB/s"] = bytes / seconds / 1e9;
    state.counters["%_of_memory"] = 100 * bytes / seconds / memory_read_rate();
    state.counters["%_of_FMA"] = 100 * shape.operations() / seconds / fma_peak();
  });
}

/// The baseline is a bf16 cache of separate copies.
void add_beside_bf16(const std::string& name, const LayerShape& shape, Storage storage, bool forks) {
  add("cache/" + name + "/" + shape.name, [=](benchmark::State& state) {
    Layer<attile::bf16> layer(shape);
    ColdCache baseline(layer, Storage::bfloat16), candidate(layer, storage, forks);
    compare(
        state, [&] { baseline.step(); }, [&] { candidate.step(); });
    state.counters["speed-up"] = 1 / state.counters["ratio"];
    state.counters["baseline_MB"] = baseline.bytes_of_a_batch() / 1e6;
    state.counters["MB"] = candidate.bytes_of_a_batch() / 1e6;
  });
}

void generate_without_cache(Layer<>& x) {
  for (Index end = 1; end <= x.q.shape(2); ++end) {
    attile::attention_into(x.out.slice(2, 0, end), x.q.slice(2, 0, end), x.k.slice(2, 0, end), x.v.slice(2, 0, end),
                           {.causal = true, .threads = 1});
  }
}

void generate_with_cache(Layer<>& x) {
  attile::KVCache cache({.kv_heads = x.k.shape(1), .dim = x.k.shape(3)});
  const attile::SequenceId id = cache.add_sequence();
  for (Index t = 0; t < x.q.shape(2); ++t) {
    cache.append(id, x.k.slice(2, t, t + 1), x.v.slice(2, t, t + 1), {.threads = 1});
    attile::attention_into(x.out.slice(2, t, t + 1), x.q.slice(2, t, t + 1), cache, id, {.threads = 1});
  }
}

/// The attention in generating n tokens, for one head of 64 on one thread, and the least-squares p in time = c * n^p.
void add_generation(const std::string& name, void (*generate)(Layer<>&)) {
  add("generation/" + name, [=](benchmark::State& state) {
    const Eigen::Array4d tokens(256, 512, 1024, 2048);
    Eigen::Array4d seconds;
    while (state.KeepRunning()) {
      for (Index i = 0; i < tokens.size(); ++i) {
        Layer<> layer({.queries = Index(tokens[i]), .keys = Index(tokens[i])});
        seconds[i] = median_seconds([&] { generate(layer); });
        state.counters["ms_at_" + std::to_string(Index(tokens[i]))] = seconds[i] * 1e3;
      }
      state.SetIterationTime(seconds.maxCoeff());
    }
    const Eigen::Array4d centred = tokens.log() - tokens.log().mean();
    state.counters["exponent"] = (centred * seconds.log()).sum() / centred.square().sum();
  });
}

const Registration cache_benchmarks([] {
  const LayerShape gpt2{"gpt2-1k", 1, 12, 12, 1, 1024, 64, true};
  for (const LayerShape& shape : std::initializer_list<LayerShape>{
           gpt2,
           {"llama-8k", 1, 32, 8, 1, 8192, 128, true},
           {"mqa-32k", 1, 8, 1, 1, 32768, 128, true},
           {"batch-2k", 16, 14, 2, 1, 2048, 64, true},
           {"draft-4x4k", 1, 32, 8, 4, 4096, 128, true},
       }) {
    add_beside_plain<float>("f32", Storage::float32, shape);
    add_beside_plain<attile::bf16>("bf16", Storage::bfloat16, shape);
  }
  add_beside_bf16("int8", gpt2, Storage::int8, false);
  add_beside_bf16("int8", {"ungrouped-4k", 1, 32, 32, 1, 4096, 128, true}, Storage::int8, false);
  add_beside_bf16("forks", {"16x8192", 16, 4, 4, 1, 8192 + 1, 128, true}, Storage::bfloat16, true);
  add_generation("without_cache", generate_without_cache);
  add_generation("with_cache", generate_with_cache);
});

}  // namespace
}  // namespace bench

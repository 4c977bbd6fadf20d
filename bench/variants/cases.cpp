// Times a case and counts its memory. Given a folder in ATTILE_BENCH_ARRAYS, it also saves the case's arrays there.
#include "variants/cases.hpp"

#include <attile/attention/attention.hpp>
#include <attile/io/npy.hpp>
#include <cstdlib>
#include <filesystem>

#include "support/heap.hpp"

namespace bench {
namespace {

void save_arrays(const Case& variant, const std::string& name) {
  const char* const root = std::getenv("ATTILE_BENCH_ARRAYS");  // NOLINT(concurrency-mt-unsafe): nothing sets it
  if (!root) return;
  const std::filesystem::path folder = std::filesystem::path(root) / name;
  std::filesystem::create_directories(folder);
  for (const auto& [array, values] : variant.arrays) attile::save_npy(folder / (array + ".npy"), values);
}

void run_case(benchmark::State& state, const Case& variant) {
  double seconds = 0;
  state.counters["peak_MB"] = peak_heap_bytes([&] { seconds = seconds_of(variant.run); }) / 1e6;
  if (seconds > 2) {  // a cold start is lost in so long a call
    while (state.KeepRunning()) state.SetIterationTime(seconds);
  } else {
    seconds = measure(state, variant.run, seconds > 0.2 ? 2 : 4);
  }
  if (variant.pairs > 0) state.counters["GFLOPs"] = 4 * variant_heads * variant_dim * variant.pairs / seconds / 1e9;
}

/// What the others are set against.
const Registration full_attention([] {
  add_variant("full", "causal", [](Index tokens) {
    const auto x = std::make_shared<Sequence>(tokens);
    return Case{.run = [x] { attile::attention_into(x->out, x->q, x->k, x->v, {.causal = true}); },
                .pairs = static_cast<double>(tokens * (tokens + 1)) / 2};
  });
});

}  // namespace

Sequence::Sequence(Index tokens)
    : q(attile::randn<float>({1, variant_heads, tokens, variant_dim}, 1)),
      k(attile::randn<float>(q.shape(), 2)),
      v(attile::randn<float>(q.shape(), 3)),
      out(q.shape()) {}

void add_variant(const std::string& family, const std::string& name, const std::function<Case(Index tokens)>& make) {
  const std::string prefix = family + "/" + name + "/";
  for (Index tokens = 1024; tokens <= 131'072; tokens *= 2) {
    const std::string full_name = prefix + std::to_string(tokens);
    add(full_name, [=](benchmark::State& state) {
      const Case variant = make(tokens);
      run_case(state, variant);
      save_arrays(variant, full_name);
    });
  }
}

}  // namespace bench

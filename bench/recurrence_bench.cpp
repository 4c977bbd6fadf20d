// The linear family at the sizes of real models, on prompts and on steps of decoding.
// variants/linear_sizes.py sets these beside PyTorch, and gets their arrays through ATTILE_BENCH_ARRAYS.
#include <attile/io/npy.hpp>
#include <cstdlib>
#include <filesystem>

#include "variants/linear_cases.hpp"

namespace bench {
namespace {

/// Saves the inputs before the first call changes a state, and the output after it.
void save_first_call(const Case& variant, const std::filesystem::path& folder) {
  std::filesystem::create_directories(folder);
  for (const auto& [name, values] : variant.arrays) attile::save_npy(folder / (name + ".npy"), values);
  variant.run();
  attile::save_npy(folder / "out.npy", variant.arrays.at("out"));
}

void add_recurrence(const std::string& kind, const std::string& size, const std::function<Case()>& make) {
  const std::string name = "recurrence/" + kind + "/" + size;
  add(name, [=](benchmark::State& state) {
    const Case variant = make();
    const char* const root = std::getenv("ATTILE_BENCH_ARRAYS");  // NOLINT(concurrency-mt-unsafe): nothing sets it
    if (root) save_first_call(variant, std::filesystem::path(root) / name);
    measure(state, variant.run, 4);
  });
}

const Registration recurrence_benchmarks([] {
  struct Load {
    const char* name;
    Index batch, tokens;
  };
  for (const Load& load : {Load{"prompt", 1, 2048}, {"short", 1, 64}, {"step", 1, 1}, {"steps_of_32", 32, 1}}) {
    const Index batch = load.batch, tokens = load.tokens;
    const LinearSizes delta{tokens, 32, 128, 128, 16, batch};
    add_recurrence("kernelised", load.name, [=] { return kernelised_case({tokens, 12, 64, 64, 12, batch}, true); });
    add_recurrence("retention", load.name, [=] { return retention_case({tokens, 8, 256, 512, 8, batch}); });
    add_recurrence("selective_scan", load.name, [=] { return scan_case({tokens, 24, 128, 64, 1, batch}); });
    add_recurrence("gated_delta", load.name, [=] { return gated_delta_case(delta); });
    add_recurrence("gated_delta_by_dim", load.name, [=] { return gated_delta_case(delta, true); });
    if (batch == 1) add_recurrence("mamba2_layer", load.name, [=] { return mamba2_case(768, tokens); });
  }
  add_recurrence("gated_delta", "one_head", [] { return gated_delta_case({8192, 1, 128, 128}); });
});

}  // namespace
}  // namespace bench

// Time and memory against the number of tokens, for plot_scaling.py. One head of 64, and like the formula, one thread.
#include <attile/reference/attention.hpp>

#include "support/heap.hpp"
#include "support/layer.hpp"
#include "support/machine.hpp"
#include "support/timing.hpp"

namespace bench {
namespace {

using Attend = void (*)(const Layer<>&);

void add_scaling(const std::string& name, Index most_tokens, Attend attend) {
  for (Index tokens = 128; tokens <= most_tokens; tokens *= 2) {
    add("scaling/" + name + "/" + std::to_string(tokens), [=](benchmark::State& state) {
      const Layer<> layer({.queries = tokens, .keys = tokens});
      state.counters["peak_MB"] = peak_heap_bytes([&] { attend(layer); }) / 1e6;  // with the output
      measure(
          state, [&] { attend(layer); }, tokens <= 4096 ? 4 : 2);
    });
  }
}

/// Beyond the inputs and the output.
void extra_memory(benchmark::State& state) {
  Layer<> layer({.heads = 2, .kv_heads = 2, .queries = 32'768, .keys = 32'768, .dim = 128});
  const auto run = [&] { layer.run({.causal = true}); };
  state.counters["MB_a_thread"] = peak_heap_bytes(run) / 1e6 / threads();
  measure(state, run, 1);
}

const Registration scaling_benchmarks([] {
  add_scaling("plain", 16'384,
              [](const Layer<>& x) { benchmark::DoNotOptimize(attile::reference::attention(x.q, x.k, x.v).data()); });
  add_scaling("fused", 16'384, [](const Layer<>& x) { attile::attention(x.q, x.k, x.v, {.threads = 1}); });
  add_scaling("window", 131'072, [](const Layer<>& x) {
    attile::attention(x.q, x.k, x.v, {.window = attile::Window::last(256), .threads = 1});
  });
  add("extra_memory/32768", extra_memory);
});

}  // namespace
}  // namespace bench

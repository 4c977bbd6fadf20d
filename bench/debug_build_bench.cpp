// `ratio` is the time of a call from a file built at -O0 over that from one built at -O2. Both link attile::compiled.
#include "support/layer.hpp"
#include "support/timing.hpp"

extern "C" void optimised_call(bench::Layer<>& layer, bool causal);
extern "C" void debug_call(bench::Layer<>& layer, bool causal);

namespace bench {
namespace {

const Registration debug_build_benchmarks([] {
  for (const LayerShape& shape : std::initializer_list<LayerShape>{
           {"tiny-16", 1, 4, 4, 16, 16, 32},
           {"minilm-64", 1, 12, 12, 64, 64, 32},
           {"gpt2-128", 1, 12, 12, 128, 128, 64, true},
           {"gpt2-1024", 1, 12, 12, 1024, 1024, 64, true},
           {"decode-4096", 1, 32, 8, 1, 4096, 128},
       }) {
    add(std::string("debug_build/") + shape.name, [=](benchmark::State& state) {
      Layer<> layer(shape);
      compare(
          state, [&] { optimised_call(layer, shape.causal); }, [&] { debug_call(layer, shape.causal); });
    });
  }
});

}  // namespace
}  // namespace bench

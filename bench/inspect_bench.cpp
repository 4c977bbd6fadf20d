// What looking inside costs, beside the attention that is looked at: 12 heads of 64.
#include <attile/inspect/capture.hpp>
#include <attile/inspect/diagnostics.hpp>

#include "support/heap.hpp"
#include "support/layer.hpp"
#include "support/timing.hpp"

namespace bench {
namespace {

template <class Onlooker>
void add_onlooker(const std::string& name, Index tokens, const attile::Selection& selection) {
  add("inspect/" + name + "/" + std::to_string(tokens), [=](benchmark::State& state) {
    Layer<> layer({.heads = 12, .kv_heads = 12, .queries = tokens, .keys = tokens});
    const attile::Options options{.causal = true};
    const auto look = [&] {
      Onlooker(selection).observe({.q = layer.q.view(), .k = layer.k.view(), .options = &options});
    };
    state.counters["peak_MB"] = peak_heap_bytes(look) / 1e6;
    compare(
        state, [&] { layer.run(options); }, look, 3);
  });
}

const Registration inspect_benchmarks([] {
  add_onlooker<attile::Capture>("capture_all", 512, {});
  add_onlooker<attile::Capture>("capture_one_head", 512, {.heads = {3}});
  add_onlooker<attile::Capture>("capture_last_row", 8192, {.rows = {-1}});
  add_onlooker<attile::Diagnostics>("diagnostics", 512, {});
  add_onlooker<attile::Diagnostics>("diagnostics", 8192, {});
});

}  // namespace
}  // namespace bench

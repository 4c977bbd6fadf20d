// The machine's limits, and each kernel's share of them.
#include "support/layer.hpp"
#include "support/machine.hpp"
#include "support/timing.hpp"

namespace bench {
namespace {

template <class T>
void report_arithmetic(benchmark::State& state, double operations_a_second) {
  state.counters["GFLOP/s"] = operations_a_second / 1e9;
  state.counters["%_of_FMA"] = 100 * operations_a_second / fma_peak();
  if (std::is_same_v<T, attile::bf16> && bf16_dot_peak() > 0) {
    state.counters["%_of_bf16_dot"] = 100 * operations_a_second / bf16_dot_peak();
  }
}

template <class T>
void add_prefill(const std::string& type, const LayerShape& shape) {
  add("prefill/" + type + "/" + shape.name, [shape](benchmark::State& state) {
    Layer<T> layer(shape);
    report_arithmetic<T>(state, shape.operations() / measure(state, [&] { layer.run({.causal = shape.causal}); }));
  });
}

/// A step of a real model finds its cache in memory, so each step here reads the next of many copies.
template <class T>
void add_decode(const std::string& type, const LayerShape& shape) {
  add("decode/" + type + "/" + shape.name, [shape](benchmark::State& state) {
    const Layer<T> layer(shape);
    const double bytes = 2.0 * static_cast<double>(layer.k.size()) * sizeof(T);
    std::vector<Layer<T>> copies(static_cast<std::size_t>(std::ceil((1 << 30) / bytes)), layer);
    std::size_t next = 0;
    const double seconds = measure(state, [&] { copies[next++ % copies.size()].run({.causal = shape.causal}); });
    report_arithmetic<T>(state, shape.operations() / seconds);
    state.counters["GB/s"] = bytes / seconds / 1e9;
    state.counters["%_of_memory"] = 100 * bytes / seconds / memory_read_rate();
  });
}

void machine_limits(benchmark::State& state) {
  while (state.KeepRunning()) {
    state.counters["FMA_GFLOP/s"] = fma_peak() / 1e9;
    state.counters["bf16_dot_GFLOP/s"] = bf16_dot_peak() / 1e9;
    state.counters["memory_GB/s"] = memory_read_rate() / 1e9;
  }
}

const Registration kernel_benchmarks([] {
  add("machine", machine_limits);
  for (const LayerShape& shape : std::initializer_list<LayerShape>{
           {"vit-197", 4, 12, 12, 197, 197, 64},
           {"bert-512", 2, 12, 12, 512, 512, 64},
           {"whisper-1500", 1, 6, 6, 1500, 1500, 64},
           {"gpt2-1024", 1, 12, 12, 1024, 1024, 64, true},
           {"llama-2048", 1, 16, 4, 2048, 2048, 128, true},
           {"long-8192", 1, 2, 2, 8192, 8192, 64, true},
       }) {
    add_prefill<float>("f32", shape);
    add_prefill<attile::bf16>("bf16", shape);
    add_prefill<attile::f16>("f16", shape);
  }
  for (const LayerShape& shape : std::initializer_list<LayerShape>{
           {"gpt2-1k", 1, 12, 12, 1, 1024, 64, true},
           {"llama-8k", 1, 32, 8, 1, 8192, 128, true},
           {"mqa-32k", 1, 8, 1, 1, 32768, 128, true},
           {"batch-2k", 16, 14, 2, 1, 2048, 64, true},
           {"draft-4x4k", 1, 32, 8, 4, 4096, 128, true},
       }) {
    add_decode<float>("f32", shape);
    add_decode<attile::bf16>("bf16", shape);
  }
});

}  // namespace
}  // namespace bench

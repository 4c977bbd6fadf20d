// `ratio` is the time on Eigen's ThreadPool over the time on ours: back to back, and with a gap between the calls.
#include <atomic>
#include <memory>
#include <unsupported/Eigen/CXX11/ThreadPool>

#include "support/layer.hpp"
#include "support/machine.hpp"
#include "support/timing.hpp"

namespace bench {
namespace {

/// Eigen's pool at its best: the caller works too, and waits only for tasks that a worker has begun.
class EigenExecutor final : public attile::Executor {
 public:
  int threads() const override { return pool_.NumThreads() + 1; }

  void parallel_for(int count, attile::TaskRef task) override {
    struct Progress {
      std::atomic<int> begun, done;
    };
    const auto progress = std::make_shared<Progress>();  // a worker may wake after the call has returned
    const auto work = [=] {
      for (int index = progress->begun++; index < count; index = progress->begun++) {
        task(index);
        ++progress->done;
      }
    };
    for (int helper = 1; helper < count; ++helper) pool_.Schedule(work);
    work();
    while (progress->done < count) {
    }
  }

 private:
  Eigen::ThreadPool pool_{std::max(bench::threads() - 1, 1)};
};

void add_pools(const LayerShape& shape, int gap_microseconds) {
  add(std::string("eigen_pool/") + shape.name + "/gap_us:" + std::to_string(gap_microseconds),
      [=](benchmark::State& state) {
        Layer<> layer(shape);
        EigenExecutor executor;
        const attile::Options ours{.causal = shape.causal};
        const attile::Options eigens{.causal = shape.causal, .executor = &executor};
        compare(
            state, [&] { layer.run(ours); }, [&] { layer.run(eigens); }, 6, gap_microseconds * 1e-6);
      });
}

const Registration pool_benchmarks([] {
  for (const LayerShape& shape : std::initializer_list<LayerShape>{
           {"tiny-16", 1, 4, 4, 16, 16, 32},
           {"minilm-64", 1, 12, 12, 64, 64, 32},
           {"swin-49", 64, 3, 3, 49, 49, 32},
           {"gpt2-128", 1, 12, 12, 128, 128, 64, true},
       }) {
    for (const int gap : {0, 100, 1000}) add_pools(shape, gap);
  }
});

}  // namespace
}  // namespace bench

// Two ranks of one thread beside one process with two: time, waiting for blocks, and peak heap.
// Google Benchmark's runner decides its own repeats, which ranks could not keep in step, so this has its own main.
#include <attile/attile.hpp>
#include <attile/distributed.hpp>
#include <cstdio>

#include "support/heap.hpp"
#include "support/timing.hpp"

namespace {

using namespace attile;
using distributed::Communicator;
using distributed::Partition;

enum class Kind : std::uint8_t { ring, decode, cached_decode };

struct Workload {
  const char* name;
  Kind kind;
  Index heads, kv_heads, tokens, dim;
  Options options;
  bool is_bf16 = false;
};

double waited = 0;  // seconds, for blocks that were still on their way when the computing ended

/// One side of the comparison. `run` keeps its arrays alive.
struct Side {
  bench::Call run;
  Index kv_bytes = 0;
};

Partition partition_of(const Workload& w) {
  if (w.kind != Kind::ring) return Partition::contiguous(w.tokens, 2);
  if (w.options.window == Window{}) return Partition::zigzag(w.tokens, 2);
  return Partition::for_window(w.tokens, 2, w.options.window);
}

/// A rank's side; or with no communicator, the whole problem on two threads.
template <class T>
Side make_side(const Workload& w, const Communicator* ranks) {
  struct Arrays {
    Tensor<T, 4> q, k, v, out;
    KVCache cache;
  };
  const Partition partition = partition_of(w);
  const Index keys = ranks ? partition.count(ranks->rank()) : w.tokens;
  const Shape<4> q_shape{1, w.heads, w.kind == Kind::ring ? keys : 1, w.dim}, kv_shape{1, w.kv_heads, keys, w.dim};
  const auto a = std::make_shared<Arrays>(Arrays{
      uniform<T>(q_shape, 1, -2, 2), {}, {}, Tensor<T, 4>(q_shape), KVCache({.kv_heads = w.kv_heads, .dim = w.dim})});
  const SequenceId id = a->cache.add_sequence();
  a->k = uniform<T>(kv_shape, 2, -2, 2);
  a->v = a->k;
  if (w.kind == Kind::cached_decode)
    a->cache.append(id, std::exchange(a->k, {}), std::exchange(a->v, {}), {.threads = 1});
  Options options = w.options;
  options.threads = ranks ? 1 : 2;
  const auto run = [=, kind = w.kind] {
    if (kind == Kind::cached_decode) {
      if (!ranks) return attention_into(a->out, a->q, a->cache, id, options);
      return distributed::sharded_attention_into(a->out, *ranks, partition, a->q, a->cache, id, options);
    }
    if (!ranks) return attention_into(a->out, a->q, a->k, a->v, options);
    if (kind == Kind::ring)
      return distributed::ring_attention_into(a->out, *ranks, partition, a->q, a->k, a->v, options);
    distributed::sharded_attention_into(a->out, *ranks, partition, a->q, a->k, a->v, options);
  };
  return {run, 2 * w.kv_heads * keys * w.dim * Index{sizeof(T)}};
}

Side make_side(const Workload& w, const Communicator* ranks) {
  return w.is_bf16 ? make_side<bf16>(w, ranks) : make_side<float>(w, ranks);
}

/// MPI's own barrier spins, which would take a core from the two threads.
void sleep_until_all_are_here() {
  MPI_Request barrier{};
  MPI_Ibarrier(MPI_COMM_WORLD, &barrier);
  for (int is_done = 0; MPI_Test(&barrier, &is_done, MPI_STATUS_IGNORE), !is_done;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  MPI_Barrier(MPI_COMM_WORLD);
}

double largest_of_ranks(double value) {
  MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return value;
}

double median_of(int calls, const bench::Call& call) {
  std::vector<double> times(static_cast<std::size_t>(calls));
  for (double& time : times) time = bench::seconds_of(call);
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

/// Prints a row.
void compare(const Workload& w, const Communicator& ranks) {
  const Side own = make_side(w, &ranks);
  const double heap = largest_of_ranks(bench::peak_heap_bytes(own.run));
  const Side whole = ranks.rank() == 0 ? make_side(w, nullptr) : Side{[] {}};
  const double lone_heap = bench::peak_heap_bytes(whole.run);
  MPI_Barrier(MPI_COMM_WORLD);
  const int calls = 1 + static_cast<int>(0.04 / largest_of_ranks(bench::seconds_of(own.run)));

  // In turns, so that a drift in the machine's speed hits both. Each gets its lowest median.
  double one = std::numeric_limits<double>::infinity(), two = one, waiting = 0;
  for (int round = 0; round < 7; ++round) {
    one = std::min(one, median_of(calls, whole.run));
    sleep_until_all_are_here();
    waited = 0;
    const double time = largest_of_ranks(median_of(calls, own.run));
    const double share = largest_of_ranks(waited / calls) / time;
    if (time < two) waiting = share;
    two = std::min(two, time);
  }

  constexpr double mib = 1 << 20;
  if (ranks.rank() != 0) return;
  std::printf("%-26s %10.3f %10.3f %6.2f %7.1f%% %10.1f %10.1f %10.1f\n", w.name, one * 1e3, two * 1e3, two / one,
              100 * waiting, double(own.kv_bytes) / mib, heap / mib, lone_heap / mib);
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
int MPI_Waitall(int count, MPI_Request* requests, MPI_Status* statuses) {
  int code = 0;
  waited += bench::seconds_of([&] { code = PMPI_Waitall(count, requests, statuses); });
  return code;
}

int main(int argc, char** argv) {
  int level = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_SERIALIZED, &level);  // the heap is measured on another thread
  const Communicator ranks(MPI_COMM_WORLD);
  const Options causal{.causal = true};
  const Workload workloads[]{{"ring/gpt2/1024", Kind::ring, 12, 12, 1024, 64, causal},
                             {"ring/gpt2/4096", Kind::ring, 12, 12, 4096, 64, causal},
                             {"ring/bert/4096", Kind::ring, 12, 12, 4096, 64, {}},
                             {"ring/llama/4096", Kind::ring, 32, 8, 4096, 128, causal},
                             {"ring/llama_bf16/4096", Kind::ring, 32, 8, 4096, 128, causal, true},
                             {"ring/window_4096/16384", Kind::ring, 8, 2, 16384, 128, {.window = Window::last(4096)}},
                             {"ring/two_heads/32768", Kind::ring, 2, 2, 32768, 64, causal},
                             {"decode/llama/4096", Kind::decode, 32, 8, 4096, 128, causal},
                             {"decode/llama/32768", Kind::decode, 32, 8, 32768, 128, causal},
                             {"decode/llama_bf16/32768", Kind::decode, 32, 8, 32768, 128, causal, true},
                             {"decode/llama_cache/32768", Kind::cached_decode, 32, 8, 32768, 128, causal}};
  if (ranks.rank() == 0) {
    std::printf(
        "Times are in ms, for processes x threads; the target is a ratio of 1.15. Sizes are in MiB: a rank's K and\n"
        "V, and the most heap that a call takes beside its arguments.\n");
    std::printf("%-26s %10s %10s %6s %8s %10s %10s %10s\n", "", "1 x 2", "2 x 1", "ratio", "waiting", "K and V",
                "2 x 1 heap", "1 x 2 heap");
  }
  for (const Workload& workload : workloads) {
    if (argc < 2 || std::string_view(workload.name).find(argv[1]) != std::string_view::npos) compare(workload, ranks);
  }
  MPI_Finalize();
}

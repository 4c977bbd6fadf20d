// A short tour of the library, from the headers alone and with no test framework, so that any toolchain can build it
// with one command. scripts/tour.sh does. It writes its files in the working folder.

// First, the worst that a user's file may have included.
#if defined(_WIN32)
#include <windows.h>
#endif
#undef min
#undef max
#define min(a, b) not_the_function
#define max(a, b) not_the_function
#include <attile/attile.hpp>
#include <attile/layers.hpp>
#if !defined(min) || !defined(max)
#error "attile must leave the user's macros as it found them"
#endif
#undef min
#undef max

#include <attile/io/npy.hpp>
#include <attile/io/safetensors.hpp>
#include <cfenv>
#include <iostream>
#include <numeric>

#include "every_header.hpp"

namespace {

using namespace attile;
using Doubles = Tensor<double, 4>;

std::atomic<int> failures{0};

void expect(bool holds, const char* what) {
  if (holds) return;
  ++failures;
  std::cout << "FAILED with " << name_of(active_isa()) << ": " << what << '\n';
}

template <class T>
Doubles widened(const Tensor<T, 4>& x) {
  return Doubles(x.view());
}

bool is_close(const Doubles& actual, const Doubles& expected, double allowed) {
  const auto close = [&](double a, double e) { return std::abs(a - e) <= allowed; };
  return actual.shape() == expected.shape() && std::equal(actual.begin(), actual.end(), expected.begin(), close);
}

template <class Error, class Call>
bool throws(const Call& call, std::string_view words) {
  try {
    call();
  } catch (const Error& error) {
    return std::string_view(error.what()).find(words) != std::string_view::npos;
  }
  return false;
}

template <class T>
struct Problem {
  Tensor<T, 4> q, k, v;

  Problem(Index queries, Index keys)
      : q(randn<T>({1, 4, queries, 40}, 1)), k(randn<T>({1, 2, keys, 40}, 2)), v(randn<T>({1, 2, keys, 40}, 3)) {}

  Doubles fast(const Options& options) const { return widened(attention(q, k, v, options)); }
  Doubles formula(const Options& options) const {
    return reference::attention(widened(q), widened(k), widened(v), options);
  }
};

void check_attention(Index queries, Index keys) {
  Problem<float> problem(queries, keys);
  Tensor<bool, 4> mask({1, 1, queries, keys});
  detail::for_each_index(mask.shape(), [&](const Shape<4>& at) { mask(at) = at[3] != 7 && (at[2] + at[3]) % 5 != 0; });
  const Tensor<float, 4> bias = randn<float>(mask.shape(), 4);
  const Options causal{.causal = true};
  const Options everything{.window = Window::last(keys - 20),
                           .mask = mask,
                           .bias = bias,
                           .alibi_slopes = {0.5F, 0.25F, 0.1F, 0},
                           .score_rule = [](float score, int, int, int, int key) { return key % 3 ? score : -score; },
                           .softcap = 3,
                           .dropout = {.probability = 0.25, .seed = 5}};
  expect(is_close(problem.fast(causal), problem.formula(causal), 5e-6), "causal attention");
  const Doubles expected = problem.formula(everything);
  problem.v.select(2, 7).fill(std::numeric_limits<float>::quiet_NaN());
  expect(is_close(problem.fast(everything), expected, 5e-6), "every option, with a hidden NaN");

  const Problem<bf16> halves(queries, keys);
  expect(is_close(halves.fast(causal), halves.formula(causal), 2e-2), "attention in bf16");
}

/// The slope of the sum of d_out * out along one direction of q, by the backward pass and by the formula.
void check_backward() {
  const Problem<float> p(50, 70);
  const Tensor<float, 4> d_out = randn<float>(p.q.shape(), 4), direction = randn<float>(p.q.shape(), 5);
  SavedState<float> saved;
  const Tensor<float, 4> out = attention(p.q, p.k, p.v, {}, saved);
  const Tensor<float, 4> d_q = attention_backward(d_out, p.q, p.k, p.v, out, saved).q;

  const auto dot = [](const Doubles& a, const Doubles& b) {
    return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
  };
  const auto loss = [&](double step) {
    Doubles q = widened(p.q);
    detail::for_each_index(q.shape(), [&](const Shape<4>& at) { q(at) += step * double{direction(at)}; });
    return dot(reference::attention(q, widened(p.k), widened(p.v)), widened(d_out));
  };
  expect(std::abs(dot(widened(d_q), widened(direction)) - (loss(1e-5) - loss(-1e-5)) / 2e-5) < 1e-3, "backward");
}

void check_cache() {
  const Problem<float> p(1, 200);
  for (const auto& [storage, allowed] : {std::pair{Storage::float16, 1e-3}, {Storage::int8, 2e-2}}) {
    KVCache cache({.kv_heads = 2, .dim = 40, .storage = storage});
    const SequenceId id = cache.add_sequence();
    cache.append(id, p.k, p.v);
    expect(is_close(widened(attention(p.q, cache, id)), p.formula({}), allowed), "a cache");
  }
}

void check_threads() {
  const Problem<float> p(150, 150);
  const Doubles expected = p.fast({.threads = 1});
  const Options fails{.score_rule = [](float, int, int, int, int) -> float { throw std::domain_error("rule"); }};
  std::vector<std::thread> callers(4);
  for (std::thread& caller : callers) {
    caller = std::thread([&] {
      std::fesetround(FE_UPWARD);
      expect(throws<std::domain_error>([&] { p.fast(fails); }, "rule"), "an exception from a score rule");
      expect(is_close(p.fast({}), expected, 0), "the same bits on any threads");
      expect(std::fegetround() == FE_UPWARD, "the caller's rounding");
    });
  }
  for (std::thread& caller : callers) caller.join();
}

void check_files() {
  namespace fs = std::filesystem;
  const fs::path folder = u8"files-注意";
  fs::remove_all(folder);
  fs::create_directory(folder);
  const Problem<float> p(3, 300);  // enough bytes to hold every line ending

  save_npy(folder / "x.npy", p.q);
  save_npy(folder / "x.npy", p.k);
  expect(is_close(load_npy<double, 4>(folder / "x.npy"), widened(p.k), 0), "npy, over an older file");
  expect(throws<FileError>([&] { open_npy(folder / "no.npy"); }, "注意"), "a missing file's name");
  expect(throws<FileError>([&] { save_npy(folder, p.q); }, "not a regular file"), "saving over a folder");

  SafetensorsWriter writer;
  writer.add("k", p.k);
  writer.add("v", p.v);
  const fs::path index = folder / u8"é.safetensors.index.json";
  for (int turn = 0; turn < 2; ++turn) writer.save_sharded(index, 1);
  const Safetensors file(index);
  file.release_pages();
  expect(is_close(Doubles(file["v"].view<float, 4>()), widened(p.v), 0), "sharded safetensors");
  expect(std::distance(fs::directory_iterator(folder), {}) == 4, "no old shard or temporary file is left");
}

}  // namespace

int main() {
  std::cout << "Back ends:";
  for (const Isa isa : {Isa::portable, Isa::avx2, Isa::avx512}) {
    if (limit_isa(isa) != isa) continue;
    std::cout << ' ' << name_of(isa) << std::flush;
    check_attention(70, 130);
    check_attention(2, 5000);
    check_backward();
    check_cache();
    check_threads();
  }
  check_files();
  std::cout << (failures == 0 ? ". All is right.\n" : "\n");
  return failures == 0 ? 0 : 1;
}

// An 8,000-token document through one attention layer of a 3-billion-parameter model, with RoPE: once with every
// token seeing all before it, and once through a sliding window. It is read a piece at a time, into a KVCache.
#include <attile/attile.hpp>
#include <chrono>
#include <iomanip>
#include <iostream>

namespace {

using attile::Index;
using Heads = attile::Tensor<float, 3>;  // [heads, tokens, dim]

// The shape of Llama 3.2 3B.
constexpr Index layers = 28, heads = 24, kv_heads = 8, dim = 128;
constexpr double rope_base = 500'000;
constexpr Index tokens = 8000, piece = 250, window = 512;

struct Document {
  Heads q, k, v;  // stand-ins for the projections, before RoPE
};

struct Reading {
  Heads out;
  double seconds, cache_megabytes;
};

Reading read_through(const Document& document, attile::Window reach) {
  Heads out(document.q.shape());
  attile::KVCache cache({.kv_heads = kv_heads, .dim = dim, .window = reach});
  const attile::SequenceId id = cache.add_sequence();
  const auto start = std::chrono::steady_clock::now();
  for (Index first = 0; first < tokens; first += piece) {
    const attile::RopeOptions rope{.base = rope_base, .offsets = {first}};
    const auto part = [&](auto& x) { return x.slice(1, first, first + piece); };
    cache.append(id, attile::rope(part(document.k), rope), part(document.v));
    attile::attention_into(part(out), attile::rope(part(document.q), rope), cache, id, {.causal = true});
  }
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  return {std::move(out), time.count(), static_cast<double>(cache.bytes_allocated()) / 1e6};
}

void print(const char* name, const Reading& reading) {
  std::cout << std::left << std::setw(16) << name << std::right << std::fixed << std::setprecision(0) << std::setw(7)
            << 1e3 * reading.seconds << " ms" << std::setprecision(1) << std::setw(9) << reading.cache_megabytes
            << " MB" << std::setprecision(0) << std::setw(14) << layers * reading.cache_megabytes << " MB\n";
}

bool agree(attile::View<const float, 3> a, attile::View<const float, 3> b) {
  const Heads x(a), y(b);
  return std::equal(x.begin(), x.end(), y.begin(), [](float i, float j) { return std::abs(i - j) < 1e-5F; });
}

}  // namespace

int main() {
  const Document document{attile::randn<float>({heads, tokens, dim}, 1),
                          attile::randn<float>({kv_heads, tokens, dim}, 2),
                          attile::randn<float>({kv_heads, tokens, dim}, 3)};
  const Reading full = read_through(document, {});
  const Reading sliding = read_through(document, attile::Window::last(window));

  std::cout << tokens << " tokens; " << heads << " query heads on " << kv_heads << " K/V heads of " << dim
            << "; float; a window of " << window << "\n\n"
            << "                      time       cache   in all " << layers << " layers\n";
  print("full attention", full);
  print("sliding window", sliding);
  std::cout << "\nNeither builds the matrix of scores, which would take " << heads * tokens * tokens * 4 / 1'000'000
            << " MB.\n";

  // RoPE depends on distances alone, so the last token's window gives the same when it is read as a document by itself.
  const auto last = [](const Heads& x, Index count) { return x.slice(1, tokens - count, tokens); };
  const Heads alone =
      attile::attention(attile::rope(last(document.q, 1), {.base = rope_base, .offsets = {window - 1}}),
                        attile::rope(last(document.k, window), {.base = rope_base}), last(document.v, window));
  const bool is_right =
      agree(sliding.out.slice(1, 0, window), full.out.slice(1, 0, window)) && agree(last(sliding.out, 1), alone);
  std::cout << "The two agree until the window is full, and the last token sees just its window: "
            << (is_right ? "yes" : "NO") << '\n';
  return is_right ? 0 : 1;
}

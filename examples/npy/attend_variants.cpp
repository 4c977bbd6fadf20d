// Sets each approximate variant beside full causal attention, on .npy files: what variant_error.py measures.
#include <attile/io/npy.hpp>
#include <attile/variants/linear.hpp>
#include <attile/variants/sparse.hpp>
#include <iostream>

namespace {

using Heads = attile::Tensor<float, 3>;

/// The norm of the difference, as a share of the norm of `exact`.
double error_of(const Heads& out, const Heads& exact) {
  double off = 0, size = 0;
  for (attile::Index i = 0; i < out.size(); ++i) {
    off += std::pow(out.data()[i] - exact.data()[i], 2);
    size += std::pow(exact.data()[i], 2);
  }
  return std::sqrt(off / size);
}

/// With every score 0, a softmax's sum counts the keys that a query sees. Beside a sink of 0 and over values of 1,
/// n keys give n / (n + 1).
template <class Pattern>
double mean_keys_seen(const Heads& q, const Heads& k, const Pattern& pattern) {
  const Heads ones = attile::full<float>({k.shape(0), k.shape(1), 1}, 1);
  const std::vector<float> sinks(static_cast<std::size_t>(q.shape(0)));
  const Heads shares = attile::attention(q, k, ones, pattern, {.causal = true, .sinks = sinks, .scale = 0});
  double keys = 0;
  for (const double share : shares) keys += share / (1 - share);
  return keys / static_cast<double>(shares.size());
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) {
    std::cerr
        << "usage: attend_variants Q.npy K.npy V.npy\n"
           "Q, K and V are [heads, tokens, dim], with the same tokens. Each line of the output is a variant, its\n"
           "relative error and the keys that the mean query sees, with tabs between them.\n";
    return 2;
  }
  const auto q = attile::load_npy<float, 3>(argv[1]);
  const auto k = attile::load_npy<float, 3>(argv[2]);
  const auto v = attile::load_npy<float, 3>(argv[3]);
  const Heads exact = attile::attention(q, k, v, {.causal = true});
  const auto report = [&](const char* name, const auto& pattern) {
    std::cout << name << '\t' << error_of(attile::attention(q, k, v, pattern, {.causal = true}), exact) << '\t'
              << mean_keys_seen(q, k, pattern) << '\n';
  };
  report("Longformer, radius 128", attile::Longformer{.radius = 128});
  report("Longformer, radius 128, 4 first tokens global",
         attile::Longformer{.radius = 128, .global_tokens = {{0, 1, 2, 3}}});
  report("The same with dilation 2",
         attile::Longformer{.radius = 128, .dilations = {2}, .global_tokens = {{0, 1, 2, 3}}});
  report("Strided, stride 128", attile::Strided{128});
  report("Fixed, stride 128, summary 16", attile::Fixed{128, 16});
  report("BigBird, blocks of 16, radius 4, 1 global, 3 random", attile::BigBird{16, 4, 1, 3});
  report("Chunked, size 256", attile::Chunked{256});
  report("TopBlocks, blocks of 16: the first, and 7 chosen", attile::TopBlocks{16, 7, 1});
  report("TopBlocks, blocks of 16: 8 chosen", attile::TopBlocks{16, 8, 0});
  report("Lsh, 4 rounds, chunks of 64", attile::Lsh{4, 64});
  std::cout << "Linear, elu + 1\t" << error_of(attile::linear_attention(q, k, v, {.causal = true}), exact) << '\t'
            << static_cast<double>(k.shape(1) + 1) / 2 << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

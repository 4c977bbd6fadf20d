// Attention from the shell: reads Q, K and V from .npy files, and writes the output to another.
#include <attile/attention/integer_products.hpp>
#include <attile/attile.hpp>
#include <attile/io/npy.hpp>
#include <iostream>

namespace {

constexpr const char* usage =
    "usage: attend_npy Q.npy K.npy V.npy OUT.npy [--causal] [--int16]\n"
    "Q, K and V are all [tokens, dim], all [heads, tokens, dim] or all [batch, heads, tokens, dim]. OUT is float32.\n";

template <std::size_t Rank>
void attend(const std::vector<std::string>& files, const attile::Options& options) {
  const auto q = attile::load_npy<float, Rank>(files[0]);
  const auto k = attile::load_npy<float, Rank>(files[1]);
  const auto v = attile::load_npy<float, Rank>(files[2]);
  attile::save_npy(files[3], attile::attention(q, k, v, options));
}

}  // namespace

int main(int argc, char** argv) try {
  std::vector<std::string> files(argv + 1, argv + argc);
  attile::Options options{.causal = std::erase(files, "--causal") > 0};
  if (std::erase(files, "--int16") > 0) options.products = attile::int16_products();
  if (files.size() != 4 || std::any_of(files.begin(), files.end(), [](auto& file) { return file.starts_with('-'); })) {
    std::cerr << usage;
    return 2;
  }
  switch (attile::open_npy(files[0]).shape().size()) {
    case 2: attend<2>(files, options); break;
    case 3: attend<3>(files, options); break;
    default: attend<4>(files, options);
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

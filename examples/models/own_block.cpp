// The Classifier of own_block.py in C++: the same parts under the same names, and the same forward pass.
#include <attile/models/pytorch.hpp>
#include <attile/tensor/print.hpp>
#include <iostream>

namespace {

struct Classifier {
  attile::Block layer;
  attile::Tensor<float, 2> query;
  attile::MultiHeadAttention pool;
  attile::Linear score{16, 3, {}, attile::uninitialized};

  explicit Classifier(attile::StateDict& state) {
    // A state dict holds none of these settings, so they are copied from the Python source.
    const attile::TorchSettings settings(/*heads=*/4, attile::NormOrder::first, attile::Activation::gelu, 1e-5);
    layer = attile::load_torch_layer(state, "layer", settings);
    query = state.tensor<float, 2>("query");
    pool = attile::load_torch_attention(state, "pool", /*heads=*/2);
    state.read(score, "score");
  }

  attile::Tensor<float, 2> operator()(const attile::Tensor<float, 2>& x) const {  // [tokens, 16] to [1, 3]
    const attile::Tensor<float, 2> hidden = layer(x);
    return score(pool(query, {}, {.source = hidden}));
  }
};

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: own_block own_block.safetensors");
  attile::StateDict state(argv[1]);
  const Classifier model(state);
  const auto x = state.tensor<float, 2>("x"), expected = state.tensor<float, 2>("y");
  state.finish();  // throws if the file has a tensor that nothing read

  const attile::Tensor<float, 2> y = model(x);
  std::cout << "attile:\n" << y << "\nPyTorch:\n" << expected << '\n';
  return y.matrix().isApprox(expected.matrix(), 1e-5F) ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

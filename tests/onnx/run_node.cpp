// run_node NODE OUTPUTS computes the node in one safetensors file, and writes another. With no arguments, it lists the
// values of ATTILE_ISA that this CPU can run.
#include <iostream>
#include <map>

#include "linear_attention.hpp"
#include "operators.hpp"

namespace attile::onnx {
namespace {

template <class T>
void run_as(Node& node) {
  if (node.type() == "RotaryEmbedding") return run_rotary_embedding<T>(node);
  if (node.type() == "LinearAttention") return run_linear_attention<T>(node);
  if constexpr (sizeof(T) == 2) {
    if (node["Q"].type() == StoredType::float32) return run_attention<float, T>(node);
  }
  run_attention<T, T>(node);
}

void run(Node& node) {
  const std::map<std::string, std::string> typed{
      {"Attention", "K"}, {"RotaryEmbedding", "X"}, {"LinearAttention", "key"}};
  switch (node[typed.at(node.type())].type()) {
    case StoredType::float64: return run_as<double>(node);
    case StoredType::bfloat16: return run_as<bf16>(node);
    case StoredType::float16: return run_as<f16>(node);
    default: return run_as<float>(node);
  }
}

}  // namespace
}  // namespace attile::onnx

int main(int argc, char** argv) try {
  if (argc != 3) {
    for (int isa = 0; isa <= int(attile::supported_isa()); ++isa) std::cout << name_of(attile::Isa(isa)) << '\n';
    return argc == 1 ? 0 : 2;
  }
  attile::onnx::Node node(argv[1]);
  attile::onnx::run(node);
  node.save_outputs(argv[2]);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

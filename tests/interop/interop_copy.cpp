// interop_copy IN OUT loads the matrices of an npy or safetensors file as double, and saves them in the same format.
#include <deque>
#include <iostream>

#include "attile/io/npy.hpp"
#include "attile/io/safetensors.hpp"

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: interop_copy IN OUT");
  const std::filesystem::path in = argv[1];
  const std::filesystem::path out = argv[2];
  if (out.extension() == ".npy") {
    attile::save_npy(out, attile::load_npy<double, 2>(in));
    return 0;
  }
  const attile::Safetensors file(in);
  std::deque<attile::Tensor<double, 2>> tensors;
  attile::SafetensorsWriter writer;
  for (const auto& [name, array] : file.arrays()) writer.add(name, tensors.emplace_back(array.load<double, 2>()));
  for (const auto& [key, value] : file.metadata()) writer.set_metadata(key, value);
  writer.save(out);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

#include "attile/io/safetensors_reader.hpp"
#include "fuzz/fuzz.hpp"

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, std::size_t size) {
  using namespace attile::test;
  const auto read = [](const auto& file) {
    for (const auto& [name, array] : attile::detail::parse_safetensors(file).arrays) read_all(array);
  };
  const auto [header, data] = header_and_data({bytes, size});
  try_reading({bytes, size}, read);
  try_reading(safetensors_bytes(header, data), read);
  try_reading({bytes, size}, attile::detail::parse_shard_index);
  return 0;
}

#include "attile/io/npy.hpp"
#include "fuzz/fuzz.hpp"

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, std::size_t size) {
  using namespace attile::test;
  const auto read = [](const auto& file) { read_all(attile::detail::parse_npy(file)); };
  const auto [header, data] = header_and_data({bytes, size});
  try_reading({bytes, size}, read);
  try_reading(npy_bytes(header, data), read);
  return 0;
}

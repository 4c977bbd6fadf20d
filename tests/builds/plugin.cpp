// A shared library that uses attile. shared_libraries.cpp loads several builds of it.
#include "support/workers.hpp"

/// Whether a call is right, and the pool's workers take part in calls.
extern "C" [[gnu::visibility("default")]] bool plugin_works() {
  // With equal scores, causal query i averages the values 0 to i.
  const attile::Tensor<float, 2> zeros({300, 32});
  attile::Tensor<float, 2> values(zeros.shape());
  for (attile::Index i = 0; i < 300; ++i) values[i].fill(float(i));
  const attile::Tensor<float, 2> out = attile::attention(zeros, zeros, values, {.causal = true});
  for (attile::Index i = 0; i < 300; ++i) {
    if (std::abs(out(i, 31) - float(i) / 2) > 1e-3F) return false;
  }
  return attile::default_threads() == 1 || attile::test::a_worker_takes_part();
}

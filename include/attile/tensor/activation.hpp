// The functions that may follow a matrix product.
#pragma once

#include <cstdint>

namespace attile {

enum class Activation : std::uint8_t {
  none,
  relu,
  gelu,       ///< x * Phi(x), as in BERT
  gelu_tanh,  ///< its approximation by tanh, as in GPT-2 and Flan-T5
  silu,       ///< x * sigmoid(x), as in Llama
};

}  // namespace attile

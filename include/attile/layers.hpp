// The Transformer's layers, from Linear to the whole encoder-decoder. They need only Eigen.
#pragma once

// windows.h makes min and max macros.
#pragma push_macro("min")
#pragma push_macro("max")
#undef min
#undef max

#include "attile/layers/transformer.hpp"

#pragma pop_macro("max")
#pragma pop_macro("min")

// The Transformer's layers, from Linear to the whole encoder-decoder. They need only Eigen.
#pragma once

#include "attile/layers/transformer.hpp"

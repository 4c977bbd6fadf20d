// The backward pass of every layer. Inference includes none of it.
#pragma once

#include "attile/layers/backward/transformer.hpp"

// Layers that reach further through a memory, or deeper by repeating.
#pragma once

#include "attile/variants/memory/compressive_transformer.hpp"
#include "attile/variants/memory/external_memory.hpp"
#include "attile/variants/memory/universal_transformer.hpp"

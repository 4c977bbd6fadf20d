#define ATTILE_COMPILING
#include "attile/kernels/cache_rows.hpp"

template attile::kernels::CacheLoops attile::kernels::cache_loops<float>(Isa);

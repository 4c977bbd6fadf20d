#define ATTILE_COMPILING
#include "attile/kernels/integer_products.hpp"

template const attile::kernels::IntegerLoops* attile::kernels::integer_loops<float>(Isa);

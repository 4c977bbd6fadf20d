// The kernels of inspect/, for attile::compiled.
#define ATTILE_COMPILING
#include "attile/kernels/score_rows.hpp"

template attile::detail::ScoreRowLoops<float> attile::kernels::score_row_loops<float>(Isa);

// The kernels of the losses and the optimiser, for attile::compiled.
#define ATTILE_COMPILING
#include "attile/kernels/training.hpp"

namespace attile::kernels::inline ATTILE_BUILD {

template detail::TrainingLoops<float> training_loops<float>(Isa);
template detail::TrainingLoops<double> training_loops<double>(Isa);

}  // namespace attile::kernels::inline ATTILE_BUILD

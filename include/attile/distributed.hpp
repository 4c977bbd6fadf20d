// Attention over a sequence whose tokens are shared out among MPI ranks. It needs MPI, so attile.hpp leaves it out.
#pragma once

#include "attile/distributed/ring_attention.hpp"
#include "attile/distributed/sharded_attention.hpp"

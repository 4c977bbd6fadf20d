// The sparse patterns, and the attention calls that take one.
#pragma once

#include "attile/variants/sparse/big_bird.hpp"
#include "attile/variants/sparse/chunked.hpp"
#include "attile/variants/sparse/longformer.hpp"
#include "attile/variants/sparse/lsh.hpp"
#include "attile/variants/sparse/sparse_transformer.hpp"
#include "attile/variants/sparse/top_blocks.hpp"

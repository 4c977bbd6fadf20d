// Chunked attention: the sequence is cut into equal chunks, and each token sees its own.
#pragma once

#include "attile/variants/sparse/attention.hpp"

namespace attile {

struct Chunked {
  Index size = 1024;
};

namespace detail::sparse {

inline void check_pattern(const Chunked& pattern, const Call& call) { call.check("Chunked::size", pattern.size, 1); }

inline Parts parts_of(const Chunked& pattern, const Sequence& sequence) {
  Parts parts;
  add_chunks(parts, sequence, pattern.size);
  return parts;
}

}  // namespace detail::sparse
}  // namespace attile

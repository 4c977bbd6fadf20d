// The table of linear.hpp, but for the loops that rowwise.hpp has.

template <class Real>
detail::LinearLoops<Real> linear_table() {
  constexpr bool pairs = isa == Isa::avx512 && sizeof(Real) == 4;
  return {.rows = row_loops<Real>,
          .panel_vectors = tile.vectors,
          .copies = {},
          .finish = nullptr,
          .multiply = multiply<false, Real>,
          .multiply_pairs = pairs && has_bf16_dot(isa) ? multiply<pairs, Real> : nullptr,
          .dot_rows = dot_rows<Real>};
}

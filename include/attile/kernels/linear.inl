// The table of linear.hpp, but for the loops that rowwise.hpp has.

template <class Real>
detail::LinearLoops<Real> linear_table() {
  constexpr bool pairs = can_pair<Real>;
  return {.rows = row_loops<Real>,
          .isa = isa,
          .copies = {},
          .finish = nullptr,
          .multiply = multiply<false, Real>,
          .dot_rows = dot_rows<Real>,
          .multiply_pairs = pairs && has_bf16_dot(isa) ? multiply<pairs, Real> : nullptr,
          .dot_pairs = pairs && has_bf16_dot(isa) ? dot_rows_of<Real, Real, pairs> : nullptr};
}

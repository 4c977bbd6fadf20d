// The table of linear.hpp.

template <class Real>
inline constexpr detail::LinearLoops<Real> linear_table{
    row_loops<Real>, tile.vectors,          {},
    nullptr,         multiply<false, Real>, multiply<isa == Isa::avx512 && sizeof(Real) == 4, Real>,
    dot_rows<Real>};

// This instruction set's Loops.
#include "attile/kernels/attention/loops/blocks.inl"
#include "attile/kernels/attention/loops/few.inl"
#include "attile/kernels/attention/loops/scores.inl"
#include "attile/kernels/attention/loops/softmax.inl"

template <class Real, class Stored, bool Paired>
constexpr Loops<Real> make_loops() {
  Loops<Real> table{
      .isa = isa,
      .stored = element_type_of<Stored>,
      .paired = Paired,
      .rows = row_loops<Real, !std::is_same_v<Real, Stored>>,
      .multiply = multiply<Paired, Real>,

      .copy_rows = copy_rows,
      .any_not_finite = any_not_finite,
      .keep_true = keep_true,
      .keep_above_minus_infinity = keep_above_minus_infinity<Real>,
      .contents_of = contents_of<Real>,
      .scale_and_cap = scale_and_cap<Real>,
      .add_distances = add_distances<Real>,
      .mask = mask<Real>,
      .drop = drop<Real>,
      .softmax_columns = softmax_columns<Real, Paired>,
      .softmax_rows = softmax_rows<Real>,
      .dot_products = dot_products<Real, Stored, Paired>,
      .weigh_values = weigh_values<Real, Stored, Paired>,
  };
  if constexpr (Paired) {
    table.interleave_rows = interleave_rows<Real>;
    table.pair_up = pair_up<Real>;
  }
  return table;
}

template <class Real, class Stored, bool Paired>
inline constexpr Loops<Real> loops = make_loops<Real, Stored, Paired>();

// The recurrence's loops with the dims in the lanes: feature maps, the normaliser, and decays for each dim.

/// e^x for any x.
template <class V, class Real = LaneOf<V>>
ATTILE_INLINE V natural_exp(V x) {
  return exp2(keeping_nan(x, min(splat(Real(std::numeric_limits<Real>::max_exponent)), x * log2e<Real>)));
}

/// A vector for each token of a chunk. g++ clears such an array with a string instruction, which is slow to start.
template <class Real>
ATTILE_INLINE void clear_chunk(Vec<Real>* vectors) {
  ATTILE_UNROLL
  for (Index i = 0; i < chunk_tokens; ++i) vectors[i] = rounded(Vec<Real>{});
}

/// to[i] is the sum of vector i's lanes, for a chunk's worth of vectors, which are overwritten.
template <class Real>
ATTILE_INLINE void sum_each_of_chunk(Vec<Real>* vectors, Real* to) {
  for (Index i = 0; i < chunk_tokens; i += lanes<Real>) store(to + i, sum_each<Real>(vectors + i));
}

/// to = from, with each row times its factor.
template <class Real>
void scale_each_row(const ScratchRows<Real>& from, const Real* factors, Real* to) {
  const auto [data, rows, columns, step] = from;
  for (Index row = 0; row < rows; ++row) {
    const Real factor = factors[row];
    for (Index at = row * step, end = at + columns; at < end; at += lanes<Real>)
      store(to + at, load(data + at) * factor);
  }
}

/// In place, on up to a chunk of rows. Their padding stays zero.
template <class Real>
void map_features(FeatureMap map, const ScratchRows<Real>& x) {
  using V = Vec<Real>;
  const auto [data, rows, columns, step] = x;
  if (map == FeatureMap::unit_length) {
    V squares[chunk_tokens];
    clear_chunk<Real>(squares);
    for (Index row = 0; row < rows; ++row) {
      V sum{};
      for (const Real *at = data + row * step, *end = at + columns; at < end; at += lanes<Real>)
        sum = multiply_add(load(at), load(at), sum);
      squares[row] = sum;
    }
    alignas(64) Real factors[chunk_tokens];
    sum_each_of_chunk(squares, factors);
    for (Index i = 0; i < rows; i += lanes<Real>) store(factors + i, 1 / square_root(load(factors + i) + Real(1e-6)));
    return scale_each_row(x, factors, data);
  }
  for (Index i = 0; i < columns; i += lanes<Real>) {
    const auto is_real = lane_indices<Real>() < static_cast<std::uint32_t>(columns - i);
    for (Real *at = data + i, *end = at + rows * step; at < end; at += step) {
      const V value = load(at);
      V feature = max(V{}, value);
      if (map == FeatureMap::elu_plus_one) feature += exp2(min(V{}, value) * log2e<Real>);
      store(at, select(is_real, keeping_nan(value, feature), V{}));
    }
  }
}

/// factors[i] = 1 / (query i . (key_sums + the keys up to i, if given) + epsilon), or 0 in place of 1 / 0.
template <class Real>
void normalizers(const ScratchRows<Real>& queries, const Real* keys, const Real* key_sums, Real epsilon,
                 Real* factors) {
  using V = Vec<Real>;
  const auto [data, rows, columns, step] = queries;
  V dots[chunk_tokens];
  clear_chunk<Real>(dots);
  for (Index i = 0; i < columns; i += lanes<Real>) {
    const V past = load(key_sums + i);
    V recent{};
    for (Index row = 0; row < rows; ++row) {
      if (keys) recent += load(keys + row * step + i);
      dots[row] = multiply_add(load(data + row * step + i), past + recent, dots[row]);
    }
  }
  sum_each_of_chunk(dots, factors);
  for (Index i = 0; i < rows; i += lanes<Real>) {
    const V divisor = load(factors + i) + epsilon;
    store(factors + i, select(Bits<Real>(abs(divisor)) == 0, V{}, 1 / divisor));
  }
}

template <class Real>
ATTILE_INLINE Vec<Real> sum_of_rows(const ScratchRows<Real>& x, Index column) {
  Vec<Real> sum{};
  for (Index row = 0; row < x.rows; ++row) sum += load(x.row(row) + column);
  return sum;
}

template <class Real>
void add_keys(const ScratchRows<Real>& keys, Real* key_sums) {
  for (Index i = 0; i < keys.columns; i += lanes<Real>) store(key_sums + i, load(key_sums + i) + sum_of_rows(keys, i));
}

/// Turns logarithms into decays in place, and gives each dim's decay over all the rows.
template <class Real>
void exponentiate(const ScratchRows<Real>& log_decays, Real* totals) {
  const auto [data, rows, columns, step] = log_decays;
  for (Index i = 0; i < columns; i += lanes<Real>) {
    store(totals + i, natural_exp(sum_of_rows(log_decays, i)));
    for (Real *at = data + i, *end = at + rows * step; at < end; at += step) store(at, natural_exp(load(at)));
  }
}

/// Each key times the decays of the tokens after it.
template <class Real>
void decay_keys(const ScratchRows<Real>& keys, const Real* decays, Real* decayed) {
  const auto [data, rows, columns, step] = keys;
  for (Index i = 0; i < columns; i += lanes<Real>) {
    Vec<Real> kept = splat(Real(1));
    for (Index at = (rows - 1) * step + i; at >= 0; at -= step) {
      store(decayed + at, load(data + at) * kept);
      kept *= load(decays + at);
    }
  }
}

/// With a decay for each dim, probe . key is no matrix product, short of dividing by decays that may be 0. So each
/// probe walks back through the chunk, meeting each key and then taking that token's decay. It arrives as `decayed`.
template <class Real>
void decay_probes(const ScratchRows<Real>& probes, const Real* keys, const Real* decays, Real* decayed, Real* weights) {
  const auto [data, rows, columns, step] = probes;
  for (Index row = 0; row < rows; ++row) {
    Vec<Real> dots[chunk_tokens] = {};
    for (Index i = 0; i < columns; i += lanes<Real>) {
      Vec<Real> probe = load(data + row * step + i);
      Index at = row * step + i;
      ATTILE_UNROLL
      for (Index key = chunk_tokens - 1; key >= 0; --key) {
        if (key > row) continue;
        dots[key] = multiply_add(probe, load(keys + at), dots[key]);
        probe *= load(decays + at);
        at -= step;
      }
      store(decayed + row * step + i, probe);
    }
    sum_each_of_chunk(dots, weights + row * chunk_tokens);
  }
}

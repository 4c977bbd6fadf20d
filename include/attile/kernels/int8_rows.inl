// The loops over rows that int8_rows.hpp describes. Real is float; as a parameter, it keeps them from being compiled
// for programs that have no cache.

template <class Real>
void encode_int8(Real* rows, Index step, Index count, Int8Row format, std::byte* to) {
  const Index end = format.scale_offset();
  for (; count > 0; --count, rows += step, to += format.bytes()) {
    std::memset(to, 0, static_cast<std::size_t>(format.bytes()));
    std::fill(rows + padded<Real>(format.dim), rows + end, Real(0));
    Bits<Real> finite = Bits<Real>{} - 1;
    for (Index i = 0; i < end; i += lanes<Real>) finite &= is_finite(load(rows + i));
    if (any(~finite)) {
      std::memset(to + end, 0xFF, sizeof(Real));  // a scale of NaN
      continue;
    }
    // With its index in its lowest bits, the largest magnitude says where it is.
    std::uint32_t largest = 0;
    for (Index taken = 0; taken <= format.outliers; ++taken) {
      Vec<Real> best{};
      for (Index i = 0; i < end; i += lanes<Real>) {
        const auto magnitude = Words<Real>(max(abs(load(rows + i)), splat(std::numeric_limits<Real>::min())));
        const Words<Real> index = lane_indices<Real>() + static_cast<std::uint32_t>(i);
        best = max(best, Vec<Real>((magnitude & ~Int8Row::index_mask) | (~index & Int8Row::index_mask)));
      }
      largest = Words<Real>(max_of_lanes(best))[0];
      if (taken == format.outliers) break;
      const std::uint32_t index = ~largest & Int8Row::index_mask;
      if (rows[index] == 0) continue;
      const std::uint32_t word =
          (std::bit_cast<std::uint32_t>(std::exchange(rows[index], Real(0))) & ~Int8Row::index_mask) | index;
      std::memcpy(to + format.outlier_offset(taken), &word, sizeof word);
    }
    const Real scale = std::clamp(std::bit_cast<Real>(largest | Int8Row::index_mask) / 127,
                                  std::numeric_limits<Real>::min(), std::numeric_limits<Real>::max() / Real(127.001));
    std::memcpy(to + end, &scale, sizeof scale);
    const Real inverse = 1 / scale;
    for (Index i = 0; i < end; i += lanes<Real>) {
      const auto raised = ATTILE_CONVERT(load(rows + i) * inverse + Real(128.5), Bits<Real>);  // truncates
      const auto levels = ATTILE_CONVERT(raised - 128, Vector<std::int8_t, lanes<Real>>);
      std::memcpy(to + i, &levels, sizeof levels);
    }
  }
}

template <class Real>
void decode_int8(std::byte* const* rows, Index count, Int8Row format, Real* to, Index step) {
  const Index end = format.scale_offset();
  for (Index row = 0; row < count; ++row, to += step) {
    const std::byte* from = rows[row];
    const auto scale = load_as<Real>(from + end);
    for (Index i = 0; i < end; i += lanes<Real>)
      store(to + i, load(reinterpret_cast<const std::int8_t*>(from) + i) * scale);
    for (Index i = 0; i < format.outliers; ++i) {
      const auto word = load_as<std::uint32_t>(from + format.outlier_offset(i));
      if (word)  // an unused entry is zeros
        std::memcpy(to + (word & Int8Row::index_mask), &word, sizeof word);
    }
  }
}

/// The products of the levels, times the scale, plus those of the outliers.
template <class Real>
void dot_int8(const Dots<Real>& dots, const KeyRun& k, Int8Row format, RowPrefetcher& prefetcher) {
  const Index end = format.scale_offset();
  prefetcher.spread_over<tile.streams>(
      dots.rows, dots.rows * (dot_ticks<1, Real, std::int8_t, false>(dots.dim, k) + k.keys.size()));
  for (Index row = 0; row < dots.rows; ++row) {
    dot_rows_with_keys<1, std::int8_t, false>(dots, row, k, prefetcher);
    RowPrefetcher::Stream stream = prefetcher.stream;
    const Real* q = dots.q + row * dots.q_step;
    Real* scores = dots.scores + row * tile_keys;
    for (Index key = k.keys.begin, last = k.keys.end; key < last; ++key) {
      stream.tick<tile.streams>();
      const std::byte* from = k.at(key) + end;
      Real sum = scores[key] * load_as<Real>(from);
      for (Index i = 0; i < format.outliers; ++i) {
        from += 4;
        sum += load_as<Real>(from) * q[load_as<std::uint16_t>(from) & Int8Row::index_mask];
      }
      scores[key] = sum;
    }
    prefetcher.stream = stream;
  }
}

template <class Real>
void weigh_int8(const Weighing<Real>& of, const KeyRun& v, Int8Row format, RowPrefetcher& prefetcher) {
  for (Real* weights = of.weights; weights != of.weights + of.rows * tile_keys; weights += tile_keys) {
    for (Index key = v.keys.begin; key < v.keys.end; ++key)
      weights[key] *= load_as<Real>(v.at(key) + format.scale_offset());
  }
  weigh_values<Real, std::int8_t, false>(of, v, prefetcher);
}

template <class Real>
inline constexpr Int8Loops int8_loops{encode_int8<Real>, decode_int8<Real>, dot_int8<Real>, weigh_int8<Real>};

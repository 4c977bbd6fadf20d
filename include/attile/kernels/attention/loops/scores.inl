// Loops that change a tile's scores. loops.hpp says what each does.

/// Walks a tile's vectors, so that each loop is written once for both layouts. A strip is the vectors that share
/// their rows: a column of the tile if rows are in the lanes, and otherwise one row.
template <class Real>
struct Strips {
  ATTILE_INLINE Strips(const Tile<Real>& of, Range some_keys)
      : rows(of.rows.size()),
        row_step(of.rows_in_lanes ? lanes<Real> : 1),
        key_step(of.rows_in_lanes ? 1 : lanes<Real>),
        row_stride(of.rows_in_lanes ? 1 : of.step),
        key_stride(of.rows_in_lanes ? of.step : 1),
        scores(of.scores),
        keys(of.covering(some_keys, lanes<Real>)) {}

  ATTILE_INLINE Real* at(Index row, Index key) const { return scores + row * row_stride + key * key_stride; }

  /// For each lane, its row's entry of `values`, which starts at the strip's row.
  template <class V, class T>
  ATTILE_INLINE V of_rows(const T* values) const {
    return row_step > 1 ? load_as<V>(values) : V{} + static_cast<LaneOf<V>>(*values);
  }
  /// For each lane, how far its key is past the vector's first.
  ATTILE_INLINE Words<Real> key_offsets() const { return row_step > 1 ? Words<Real>{} : lane_indices<Real>(); }

  Index rows, row_step, key_step, row_stride, key_stride;
  Real* scores;
  Range keys;
};

template <class Real>
void scale_and_cap(const Tile<Real>& of, Real scale, Real cap, Real clip) {
  const bool caps = cap != 0;
  const bool clips = clip != 0;
  const Real inverse_cap = caps ? 1 / cap : 0;
  const Strips<Real> strips(of, of.keys);
  for (Index row = 0; row < strips.rows; row += strips.row_step) {
    for (Index key = strips.keys.begin; key < strips.keys.end; key += strips.key_step) {
      Vec<Real> score = load(strips.at(row, key)) * scale;
      if (caps) score = tanh(score * inverse_cap) * cap;
      if (clips) score = keeping_nan(score, min(splat(clip), max(splat(-clip), score)));
      store(strips.at(row, key), score);
    }
  }
}

template <class Real>
void add_distances(const Tile<Real>& of, Real scale, const Real* slopes, const std::int32_t* queries, Index offset) {
  const Strips<Real> strips(of, of.keys);
  for (Index row = 0; row < strips.rows; row += strips.row_step) {
    const auto slope = strips.template of_rows<Vec<Real>>(slopes + row);
    // Positions are 64-bit; lanes hold only their small differences from the strip's first.
    const auto base = static_cast<Real>(offset + queries[row] - of.block);
    Words<Real> offsets = strips.template of_rows<Words<Real>>(queries + row) - strips.key_offsets() -
                          static_cast<std::uint32_t>(queries[row] + strips.keys.begin);
    for (Index key = strips.keys.begin; key < strips.keys.end; key += strips.key_step) {
      const Vec<Real> penalty = slope * abs(to_real<Real>(offsets) + base);
      store(strips.at(row, key), multiply_add(load(strips.at(row, key)), splat(scale), penalty));
      offsets -= static_cast<std::uint32_t>(strips.key_step);
    }
  }
}

/// The low (High = 0) or high words of a vector's worth of key sets.
template <Index High, class V, Index... Lane>
ATTILE_INLINE V words_of(const KeySet* sets, std::integer_sequence<Index, Lane...> /*lanes*/) {
  return ATTILE_SHUFFLE(load_as<V>(sets), load_as<V>(sets + sizeof...(Lane) / 2), (2 * Lane + High)...);
}

template <class Real>
void mask(const Tile<Real>& of, Range keys, const KeySet* sets) {
  static_assert(std::endian::native == std::endian::little);
  constexpr auto each_lane = std::make_integer_sequence<Index, lanes<Real>>{};
  const Strips<Real> strips(of, keys);
  const Words<Real> lane_bits = (Words<Real>{} + 1U) << strips.key_offsets();
  for (Index row = 0; row < strips.rows; row += strips.row_step) {
    const Words<Real> low =
        of.rows_in_lanes ? words_of<0, Words<Real>>(sets + row, each_lane) : Words<Real>{} + std::uint32_t(sets[row]);
    const Words<Real> high = of.rows_in_lanes ? words_of<1, Words<Real>>(sets + row, each_lane)
                                              : Words<Real>{} + std::uint32_t(sets[row] >> 32);
    for (Index key = strips.keys.begin; key < strips.keys.end; key += strips.key_step) {
      const Words<Real> seen = (key < 32 ? low : high) & lane_bits << static_cast<std::uint32_t>(key & 31);
      store(strips.at(row, key), select(seen != 0, load(strips.at(row, key)), minus_infinity<Real>()));
    }
  }
}

template <class Real>
void drop(const Tile<Real>& of, const Dropout& dropout, const std::uint32_t* low, const std::uint32_t* high) {
  const std::uint32_t threshold = dropout.threshold();
  const auto gain = static_cast<Real>(1 / (1 - dropout.probability));
  const Strips<Real> strips(of, of.keys);
  const Words<Real> first_keys = strips.key_offsets() + static_cast<std::uint32_t>(dropout.first_key + of.block);
  for (Index row = 0; row < strips.rows; row += strips.row_step) {
    const auto row_low = strips.template of_rows<Words<Real>>(low + row);
    const auto row_high = strips.template of_rows<Words<Real>>(high + row);
    for (Index key = strips.keys.begin; key < strips.keys.end; key += strips.key_step) {
      Words<Real> draws = first_keys + static_cast<std::uint32_t>(key);
      Dropout::scramble(draws, row_low, row_high);
      store(strips.at(row, key), select(draws >= threshold, load(strips.at(row, key)) * gain, Vec<Real>{}));
    }
  }
}

template <class Real>
void pair_up(const Tile<Real>& of) {
  const Strips<Real> strips(of, of.keys);
  for (Index row = 0; row < strips.rows; row += strips.row_step) {
    for (Index key = strips.keys.begin & -(2 * strips.key_step); key < strips.keys.end; key += 2 * strips.key_step) {
      const Vec<Real> first = load(strips.at(row, key));
      const Vec<Real> second =
          key + strips.key_step < strips.keys.end ? load(strips.at(row, key + strips.key_step)) : Vec<Real>{};
      store(strips.at(row, of.rows_in_lanes ? key : key / 2),
            of.rows_in_lanes ? round_pairs(first, second) : round_both(first, second));
    }
  }
}

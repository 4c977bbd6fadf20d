// Everything between q.k and the softmax, and dropout after it, on a tile in the L1 cache. Steps are chosen at run
// time for each tile, so options don't multiply the kernel's instances.

/// The scores of some rows for some keys of one block, with either the rows or the keys in the vector lanes.
template <class Real>
struct Tile {
  Real* scores;  ///< of the first row, for the block's first key
  Index step;    ///< to the next key if rows are in the lanes, and otherwise to the next row
  bool rows_in_lanes;
  Range rows;   ///< whole vectors, if they are in the lanes
  Index block;  ///< the block's first key
  Range keys;   ///< within the block
};

/// Walks a tile's vectors, so that each step is written once for both layouts. A strip is the vectors that share
/// their rows: a column of the tile if rows are in the lanes, and otherwise one row.
template <class Real>
struct Strips {
  explicit Strips(const Tile<Real>& of)
      : row_step(of.rows_in_lanes ? lanes<Real> : 1),
        key_step(of.rows_in_lanes ? 1 : lanes<Real>),
        row_stride(of.rows_in_lanes ? 1 : of.step),
        key_stride(of.rows_in_lanes ? of.step : 1),
        first_row(of.rows.begin),
        scores(of.scores),
        keys(covering(of.keys)) {}

  /// The keys of the vectors that hold `some`.
  Range covering(Range some) const { return {some.begin & -key_step, (some.end + key_step - 1) & -key_step}; }
  Real* at(Index row, Index key) const { return scores + (row - first_row) * row_stride + key * key_stride; }

  /// For each lane, its row's entry of `values`, which starts at the strip's row.
  template <class V, class T>
  ATTILE_INLINE V of_rows(const T* values) const {
    return row_step > 1 ? load_as<V>(values) : V{} + static_cast<LaneOf<V>>(*values);
  }
  /// For each lane, how far its key is past the vector's first.
  ATTILE_INLINE Words<Real> key_offsets() const { return row_step > 1 ? Words<Real>{} : lane_indices<Real>(); }

  Index row_step, key_step, row_stride, key_stride, first_row;
  Real* scores;
  Range keys;
};

template <class Real>
class ScoreSteps {
 public:
  ScoreSteps(const Job& job, const Task<Real>& task, const QueryRows<Real>& rows, Visibility<Real>& visibility,
             const Workspace<Real>& memory)
      : options_(*job.options),
        pattern_(task.sequence->pattern),
        rows_(rows),
        visibility_(visibility),
        memory_(memory),
        scale_(static_cast<Real>(job.scale)) {
    // A plain scale costs nothing: the softmax folds it into its own multiplication.
    is_plain_ = job.scale > 1e-9 && job.scale < 1e9 && options_.softcap == 0 && options_.clip == 0 &&
                !options_.score_rule && !options_.bias && options_.alibi_slopes.empty();
    if (!options_.alibi_slopes.empty() || has_dropout()) describe_rows();
  }

  /// What the scores that apply() leaves are still to be multiplied by.
  Real unit() const { return is_plain_ ? scale_ : 1; }
  bool has_dropout() const { return options_.dropout.probability > 0; }

  /// Turns q.k into scores, with -inf where hidden. Returns the keys that are hidden from any of the rows.
  ATTILE_INLINE KeySet apply(const Tile<Real>& tile_) {
    if (!is_plain_) change(tile_);
    const KeySet seen_by_all = visibility_.seen_by(tile_.rows).by_all;
    const KeySet hidden = detail::key_set(Strips<Real>(tile_).keys, 0) & ~seen_by_all;
    if (hidden) mask(tile_, detail::span_of(hidden));
    return detail::key_set(tile_.keys, 0) & ~seen_by_all;
  }

  ATTILE_NOINLINE void drop(const Tile<Real>& tile_) const {
    const Dropout& dropout = options_.dropout;
    const std::uint32_t threshold = dropout.threshold();
    const auto gain = static_cast<Real>(1 / (1 - dropout.probability));
    const Strips<Real> strips(tile_);
    const Words<Real> first_keys = strips.key_offsets() + static_cast<std::uint32_t>(dropout.first_key + tile_.block);
    for (Index row = tile_.rows.begin; row < tile_.rows.end; row += strips.row_step) {
      const auto low = strips.template of_rows<Words<Real>>(memory_.dropout_keys[0] + row);
      const auto high = strips.template of_rows<Words<Real>>(memory_.dropout_keys[1] + row);
      for (Index key = strips.keys.begin; key < strips.keys.end; key += strips.key_step) {
        Words<Real> draws = first_keys + static_cast<std::uint32_t>(key);
        Dropout::scramble(draws, low, high);
        store(strips.at(row, key), select(draws >= threshold, load(strips.at(row, key)) * gain, Vec<Real>{}));
      }
    }
  }

 private:
  ATTILE_NOINLINE void describe_rows() const {
    for (Index row = 0; row < padded<Real>(rows_.count); ++row) {
      if (!options_.alibi_slopes.empty()) memory_.slopes[row] = -options_.alibi_slopes.data()[rows_.head[row]];
      if (!has_dropout()) continue;
      const std::uint64_t key =
          options_.dropout.row_key(pattern_.sequence(), rows_.head[row], pattern_.position(rows_.query[row]));
      memory_.dropout_keys[0][row] = static_cast<std::uint32_t>(key);
      memory_.dropout_keys[1][row] = static_cast<std::uint32_t>(key >> 32);
    }
  }

  /// The scale rides on the first step that there is.
  ATTILE_NOINLINE void change(const Tile<Real>& tile_) {
    const bool has_alibi = !options_.alibi_slopes.empty();
    Real scale = scale_;
    if (options_.softcap != 0 || options_.clip != 0 || options_.score_rule ||
        (!visibility_.bias_adds() && !has_alibi)) {
      scale_and_cap(tile_);
      scale = 1;
    }
    if (options_.score_rule) apply_rule(tile_);
    if (visibility_.bias_adds()) add_bias(tile_, std::exchange(scale, Real(1)));
    if (has_alibi) add_alibi(tile_, scale);
  }

  void scale_and_cap(const Tile<Real>& tile_) const {
    constexpr double largest = std::numeric_limits<Real>::max();
    const bool caps = options_.softcap != 0;
    const bool clips = options_.clip != 0;
    const auto cap = static_cast<Real>(std::clamp(options_.softcap, 1e8 / largest, largest / 1e8));
    const Vec<Real> limit = splat(static_cast<Real>(std::min(options_.clip, largest)));
    const Real scale = scale_;
    const Real inverse_cap = 1 / cap;
    const Strips<Real> strips(tile_);
    for (Index row = tile_.rows.begin; row < tile_.rows.end; row += strips.row_step) {
      for (Index key = strips.keys.begin; key < strips.keys.end; key += strips.key_step) {
        Vec<Real> score = load(strips.at(row, key)) * scale;
        if (caps) score = tanh(score * inverse_cap) * cap;
        if (clips) score = min(limit, max(-limit, score));
        store(strips.at(row, key), score);
      }
    }
  }

  /// The rule runs along the keys of one query, where its other arguments are constants.
  void apply_rule(const Tile<Real>& tile_) {
    const Strips<Real> strips(tile_);
    const Index keys = tile_.keys.size();
    for (Index first = tile_.rows.begin; first < tile_.rows.end; first += strips.row_step) {
      Real* const strip = strips.at(first, tile_.keys.begin);
      Real* scores = tile_.rows_in_lanes ? memory_.rule_scores : strip;
      if (tile_.rows_in_lanes) lanes_to_rows(strip, tile_.step, lanes<Real>, keys, scores, tile_keys);
      for (Index row = first; row < first + strips.row_step; ++row, scores += tile_keys) {
        options_.score_rule.apply(isa, scores,
                                  {int(pattern_.sequence()), rows_.head[row], rows_.query[row],
                                   int(tile_.block + tile_.keys.begin), int(keys)});
        KeySet allowed = 0;
        for (Index key = 0; key < keys; key += lanes<Real>) {
          allowed |= unequal_lanes(Bits<Real>(load(scores + key)), minus_infinity_bits<Real>()) << key;
        }
        const KeySet hidden = ~allowed & detail::first_keys(keys);
        if (hidden) visibility_.hide(row, hidden << tile_.keys.begin);
      }
      if (tile_.rows_in_lanes) transpose_rows(memory_.rule_scores, tile_keys, lanes<Real>, keys, strip, tile_.step);
    }
  }

  void add_bias(const Tile<Real>& tile_, Real scale) const {
    const Strips<Real> strips(tile_);
    for (Index row = tile_.rows.begin; row < tile_.rows.end; row += strips.row_step) {
      if (tile_.rows_in_lanes) {
        const std::byte* starts[lanes<Real>];
        for (Index i = 0; i < lanes<Real>; ++i)
          starts[i] = reinterpret_cast<const std::byte*>(visibility_.bias_of(row + i) + tile_.keys.begin);
        rows_to_lanes(starts, tile_.keys.size(), strips.at(row, tile_.keys.begin), tile_.step, &scale);
        continue;
      }
      for (Index key = strips.keys.begin; key < strips.keys.end; key += lanes<Real>) {
        const Vec<Real> bias = load(visibility_.bias_of(row) + key, tile_.keys.end - key);
        store(strips.at(row, key), multiply_add(load(strips.at(row, key)), splat(scale), bias));
      }
    }
  }

  void add_alibi(const Tile<Real>& tile_, Real scale) const {
    const Strips<Real> strips(tile_);
    for (Index row = tile_.rows.begin; row < tile_.rows.end; row += strips.row_step) {
      const auto slopes = strips.template of_rows<Vec<Real>>(memory_.slopes + row);
      // Positions are 64-bit; lanes hold only their small differences from the strip's first.
      const auto base = static_cast<Real>(pattern_.position(rows_.query[row]) - tile_.block);
      Words<Real> offsets = strips.template of_rows<Words<Real>>(rows_.query + row) - strips.key_offsets() -
                            static_cast<std::uint32_t>(rows_.query[row] + strips.keys.begin);
      for (Index key = strips.keys.begin; key < strips.keys.end; key += strips.key_step) {
        const Vec<Real> penalty = slopes * abs(to_real<Real>(offsets) + base);
        store(strips.at(row, key), multiply_add(load(strips.at(row, key)), splat(scale), penalty));
        offsets -= static_cast<std::uint32_t>(strips.key_step);
      }
    }
  }

  /// By selection, so that a hidden NaN goes too.
  ATTILE_NOINLINE void mask(const Tile<Real>& tile_, Range hidden) const {
    const Strips<Real> strips(tile_);
    const Range keys = strips.covering(hidden);
    const Words<Real> lane_bits = (Words<Real>{} + 1U) << strips.key_offsets();
    for (Index row = tile_.rows.begin; row < tile_.rows.end; row += strips.row_step) {
      std::uint32_t halves[2][lanes<Real>];
      KeySet seen_by_all = ~KeySet{0};
      for (Index i = 0; i < strips.row_step; ++i) {
        const KeySet seen = visibility_.seen_by(row + i);
        seen_by_all &= seen;
        halves[0][i] = static_cast<std::uint32_t>(seen);
        halves[1][i] = static_cast<std::uint32_t>(seen >> 32);
      }
      if (!(detail::key_set(keys, 0) & ~seen_by_all)) continue;
      const auto low = strips.template of_rows<Words<Real>>(halves[0]);
      const auto high = strips.template of_rows<Words<Real>>(halves[1]);
      for (Index key = keys.begin; key < keys.end; key += strips.key_step) {
        const Words<Real> seen = (key < 32 ? low : high) & lane_bits << static_cast<std::uint32_t>(key & 31);
        store(strips.at(row, key), select(seen != 0, load(strips.at(row, key)), minus_infinity<Real>()));
      }
    }
  }

  const Options& options_;
  const detail::Pattern& pattern_;
  const QueryRows<Real>& rows_;
  Visibility<Real>& visibility_;
  const Workspace<Real>& memory_;
  Real scale_;
  bool is_plain_;
};

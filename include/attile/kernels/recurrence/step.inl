// The recurrence for one token, in place. Moving the state is all the work: it is read and written once, and read once
// more, from the cache, for the delta rule and for each query head after the first.

/// `Vectors` vectors of each row of the state, from `first` on. Only a lone vector may pass the end of a row.
template <Index Vectors, class Real>
class StatePanel {
  using V = Vec<Real>;

 public:
  ATTILE_INLINE StatePanel(const detail::TokenStep<Real>& token, Index first)
      : token_(token), first_(first), count_(Vectors == 1 ? token.state.columns - first : lanes<Real>) {}

  ATTILE_INLINE void run() const {
    V updates[Vectors] = {};
    if (token_.delta) read<true>(token_.key, updates);
    ATTILE_UNROLL
    for (Index i = 0; i < Vectors; ++i) updates[i] = (value(i) - updates[i]) * token_.rate;
    write(updates);
    for (Index head = 1; head < token_.queries.rows; ++head) {
      V sums[Vectors] = {};
      read<false>(token_.queries.row(head), sums);
      finish(head, sums);
    }
  }

 private:
  ATTILE_INLINE V value(Index i) const { return load(token_.value + first_ + i * lanes<Real>); }

  /// sums = probe times the state, as it is or as it will be once it has decayed.
  template <bool Decayed>
  ATTILE_INLINE void read(const Real* probe, V (&sums)[Vectors]) const {
    const Real* line = token_.state.data + first_;
    for (Index row = 0; row < token_.state.rows; ++row, line += token_.state.step) {
      const V weight = splat(Decayed ? probe[row] * token_.decays[row * token_.decay_step] : probe[row]);
      ATTILE_UNROLL
      for (Index i = 0; i < Vectors; ++i) sums[i] = multiply_add(weight, load(line + i * lanes<Real>, count_), sums[i]);
    }
  }

  /// Decays and updates the state, and answers the first query from it on the way.
  ATTILE_INLINE void write(const V (&updates)[Vectors]) const {
    V sums[Vectors] = {};
    Real* line = token_.state.data + first_;
    for (Index row = 0; row < token_.state.rows; ++row, line += token_.state.step) {
      const V decay = splat(token_.decays[row * token_.decay_step]);
      const V key = splat(token_.key[row]), query = splat(token_.queries.data[row]);
      ATTILE_UNROLL
      for (Index i = 0; i < Vectors; ++i) {
        const V state = multiply_add(load(line + i * lanes<Real>, count_), decay, rounded(key * updates[i]));
        store(line + i * lanes<Real>, state, count_);
        sums[i] = multiply_add(query, state, sums[i]);
      }
    }
    finish(0, sums);
  }

  ATTILE_INLINE void finish(Index head, const V (&sums)[Vectors]) const {
    ATTILE_UNROLL
    for (Index i = 0; i < Vectors; ++i) {
      V result = rounded(sums[i] * token_.factors[head * chunk_tokens]);
      if (token_.skip) result = multiply_add(value(i), splat(*token_.skip), result);
      store(token_.out.row(head) + first_ + i * lanes<Real>, result);
    }
  }

  const detail::TokenStep<Real> token_;  // a copy, which no store can alias
  Index first_, count_;
};

template <class Real>
void step_token(const detail::TokenStep<Real>& token) {
  Index first = 0;
  for (; first + 4 * lanes<Real> <= token.state.columns; first += 4 * lanes<Real>)
    StatePanel<4, Real>(token, first).run();
  for (; first < token.state.columns; first += lanes<Real>) StatePanel<1, Real>(token, first).run();
}

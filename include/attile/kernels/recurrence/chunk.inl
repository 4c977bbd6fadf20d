// What happens between the tokens of one chunk.

/// Fills in the gates' decays, and multiplies each chunk of rows of the scores by the decay from key to probe.
/// Each is the exp of a sum over its own tokens. A difference of running sums would lose weak decays that follow a
/// strong one, and make NaN of -inf.
template <class Real>
void decay_by_head(detail::ChunkGates<Real>& gates, const Real* scores, Index rows, Real* weights) {
  using V = Vec<Real>;
  for (Index first = 0; first < chunk_tokens; first += lanes<Real>) {
    const Words<Real> token = lane_indices<Real>() + static_cast<std::uint32_t>(first);
    V before{}, since{}, decay{};
    for (Index i = 0; i < chunk_tokens; ++i) {
      const auto is_earlier = token < static_cast<std::uint32_t>(i);
      before = select(is_earlier, before, before + gates.log_decays[i]);
      since = select(is_earlier, since + gates.log_decays[i], since);
      decay = natural_exp(since);
      for (Index at = i * chunk_tokens + first; at < rows * chunk_tokens; at += chunk_tokens * chunk_tokens)
        store(weights + at, load(scores + at) * decay);
    }
    store(gates.from_start + first, natural_exp(before));
    store(gates.to_end + first, decay);
    gates.log_total = before[lanes<Real> - 1];
  }
}

// The two triangles keep one vector of every row in registers. They skip the upper half rather than multiply it by
// zero, which is half the work, and lets no NaN reach an earlier token.

/// The delta rule's updates, by forward substitution:
/// u[i] = rate[i] * (v[i] - from_start[i] * reads[i] - the sum over j < i of weights[i][j] * u[j]).
template <class Real>
void solve_updates(const detail::Triangle<Real>& triangle) {
  const auto [columns, step, gates, weights, values, updates, reads] = triangle;
  for (Index column = 0; column < columns; column += lanes<Real>) {
    Vec<Real> errors[chunk_tokens];
    const Real *value = values + column, *read = reads + column;
    ATTILE_UNROLL
    for (Index i = 0; i < chunk_tokens; ++i) {
      errors[i] = multiply_add(-load(read), splat(gates->from_start[i]), load(value));
      value = detail::in_register(value + step);
      read = detail::in_register(read + step);
    }
    Real* to = updates + column;
    ATTILE_UNROLL
    for (Index j = 0; j < chunk_tokens; ++j, to = detail::in_register(to + step)) {
      const Vec<Real> update = errors[j] * gates->rates[j];
      store(to, update);
      ATTILE_UNROLL
      for (Index i = 0; i < chunk_tokens; ++i) {
        if (i > j) errors[i] = multiply_add(-update, splat(weights[i * chunk_tokens + j]), errors[i]);
      }
    }
  }
}

/// The output, in place of the reads:
/// factors[i] * (from_start[i] * reads[i] + the sum over j <= i of weights[i][j] * u[j]) + skip * v[i].
template <class Real>
void answer_queries(const detail::Triangle<Real>& triangle, const Real* factors, const Real* skip) {
  const auto [columns, step, gates, weights, values, updates, reads] = triangle;
  for (Index column = 0; column < columns; column += lanes<Real>) {
    Vec<Real> sums[chunk_tokens] = {};
    Index at = column;
    ATTILE_UNROLL
    for (Index j = 0; j < chunk_tokens; ++j) {
      const Vec<Real> update = load(updates + at);
      ATTILE_UNROLL
      for (Index i = 0; i < chunk_tokens; ++i) {
        if (i >= j) sums[i] = multiply_add(update, splat(weights[i * chunk_tokens + j]), sums[i]);
      }
      store(reads + at, multiply_add(load(reads + at), splat(gates->from_start[j]), sums[j]) * factors[j]);
      at += step;
    }
    for (at = column; skip && at < chunk_tokens * step; at += step)
      store(reads + at, multiply_add(load(values + at), splat(*skip), load(reads + at)));
  }
}

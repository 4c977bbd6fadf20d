// What a native contender exports so that compare.py can check and time it. native.py mirrors Problem.
#pragma once

#include <cstdint>

enum class NumberType : std::int64_t { f32, bf16, f16, f64 };  // NOLINT(performance-enum-size): a field of Problem

// Tensors are [batch, heads, tokens, dim]. Every field is eight bytes wide.
struct Problem {
  std::int64_t batch, heads, kv_heads, queries, keys, dim;
  NumberType type;
  std::int64_t causal, window, softcap, backward, threads;
  std::int64_t packed;  // the sequences lie end to end: tensors are [1, heads, sum of key_lengths, dim]
  std::int64_t cached;  // a decode step, whose K and V may be moved into a cache of the library's own
  std::int64_t q_strides[3], kv_strides[3];  // in elements, also of the output and the gradients; a row is contiguous
  std::int64_t bias_batch, bias_heads, bias_queries;
  double rule_slope;  // a user's rule takes this times |query - key| from each score; 0 for none
  double dropout;     // the probability; every run uses one seed
  const void *q, *k, *v;
  void* out;
  const std::int32_t* key_lengths;  // [batch], or null
  const float* alibi_slopes;        // [heads], or null
  const float* dense_bias;          // [1, heads, queries, keys], or null
  const float* bias;                // every mask, bias and rule above as one additive mask, or null
  const float* relative_bias;       // [heads, queries + keys - 1] if dense_bias repeats these along its diagonals

  // For `backward`. If the bias is learned, write its gradient in either form that is not null.
  const void* d_out;
  void *d_q, *d_k, *d_v;
  float *d_dense_bias, *d_relative_bias;
};

extern "C" {
void* prepare(const Problem* problem);  // untimed; null if the problem is not supported
void run(void* prepared);               // timed
void release(void* prepared);
const char* version();
}

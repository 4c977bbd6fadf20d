// Causal attention through a KVCache, one token at a time, from .npy files: what cache_error.py measures.
#include <attile/attile.hpp>
#include <attile/io/npy.hpp>
#include <iostream>
#include <map>

int main(int argc, char** argv) try {
  using attile::Storage;
  const std::map<std::string, Storage> storages{{"float32", Storage::float32},
                                                {"bfloat16", Storage::bfloat16},
                                                {"float16", Storage::float16},
                                                {"int8", Storage::int8}};
  if (argc != 6 || !storages.contains(argv[5])) {
    std::cerr << "usage: attend_cached Q.npy K.npy V.npy OUT.npy float32|bfloat16|float16|int8\n"
                 "Q, K and V are [heads, tokens, dim], with the same tokens. OUT is float32.\n";
    return 2;
  }
  const auto q = attile::load_npy<float, 3>(argv[1]);
  const auto k = attile::load_npy<float, 3>(argv[2]);
  const auto v = attile::load_npy<float, 3>(argv[3]);

  attile::KVCache cache(
      {.kv_heads = k.shape(0), .dim = k.shape(2), .value_dim = v.shape(2), .storage = storages.at(argv[5])});
  const attile::SequenceId id = cache.add_sequence();
  attile::Tensor<float, 3> out({q.shape(0), q.shape(1), v.shape(2)});
  for (attile::Index t = 0; t < q.shape(1); ++t) {
    cache.append(id, k.slice(1, t, t + 1), v.slice(1, t, t + 1));
    attile::attention_into(out.slice(1, t, t + 1), q.slice(1, t, t + 1), cache, id);
  }
  attile::save_npy(argv[4], out);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

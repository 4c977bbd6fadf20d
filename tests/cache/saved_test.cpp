// Saving and loading, and files that are not what they should be.
#include "attile/cache/saved_cache.hpp"
#include "caches.hpp"
#include "io/folder.hpp"
#include "support/allocations.hpp"

namespace attile::test {
namespace {

constexpr CacheOptions small_options{.kv_heads = 2, .dim = 6, .value_dim = 3, .storage = Storage::int8};

Heads ramp(Index first_token, Index tokens, Index dim) {
  Heads x({2, tokens, dim});
  detail::for_each_index(x.shape(), [&](const Shape<3>& at) {
    x(at) = float((11 * at[0] + 7 * (first_token + at[1]) + 5 * at[2]) % 17 - 8) / 8;
  });
  return x;
}

/// What version_1.safetensors holds, in int8: sequences 1 (which has slid), 2 (its fork, truncated) and 3 (empty).
KVCache small_cache(Storage storage) {
  CacheOptions options = small_options;
  options.storage = storage;
  options.window = Window::last(3).keeping_first(1);
  options.rollback_tokens = 1;
  options.page_tokens = 2;
  options.memory_limit = 1 << 20;
  KVCache cache(options);
  cache.remove(cache.add_sequence());
  const SequenceId id = cache.add_sequence();
  cache.append(id, ramp(0, 9, 6), ramp(0, 9, 3));
  cache.append(id, ramp(9, 2, 6), ramp(9, 2, 3));
  cache.truncate(cache.fork(id), 9);
  cache.add_sequence();
  cache.remove(cache.add_sequence());
  return cache;
}

class SavedCache : public InFolder {
 protected:
  std::string bytes_of_saved(const KVCache& cache) const {
    save(cache, path("saved"));
    return contents("saved");
  }

  using Edit = std::function<void(detail::Json& header, std::string& data)>;

  /// Succeeds if the small cache's file, once edited, is refused for this cause and with little memory.
  testing::AssertionResult refuses(std::string_view cause, const Edit& edit) const {
    const auto [text, rest] = detail::split_safetensors({{}, good_, nullptr});
    detail::Json header = detail::Json::parse(text);
    std::string data(rest);
    edit(header, data);
    std::string edited = header.dump();
    detail::pad_header(edited, 8);
    const std::string file = put("edited", safetensors_bytes(edited, data));
    testing::AssertionResult result = testing::AssertionFailure();
    EXPECT_LT(bytes_allocated_by([&] { result = fails_with(cause, [&] { load_cache(file); }); }), 100'000U);
    return result;
  }
  static Edit metadata(const char* key, const char* value) {
    return [=](detail::Json& header, std::string&) { header["__metadata__"][key] = value; };
  }
  template <class T>
  static Edit element(const char* tensor, std::size_t index, T value) {
    return [=](detail::Json& header, std::string& data) {
      const auto start = header[tensor]["data_offsets"][0].get<std::size_t>();
      data.replace(start + index * sizeof(T), sizeof(T), bytes_of({value}));
    };
  }

  const std::string good_ = (std::ostringstream() << std::ifstream(ATTILE_VERSION_1_CACHE).rdbuf()).str();
};

TEST_F(SavedCache, ComesBackWithItsIdsBitsAndSharingAndCarriesOn) {
  for_each_storage([&](Storage storage) {
    KVCache cache = small_cache(storage);
    const std::string bytes = bytes_of_saved(cache);
    KVCache loaded = load_cache(path("saved"));
    EXPECT_EQ(loaded.options(), cache.options());
    EXPECT_EQ(all_contents(loaded), all_contents(cache));
    EXPECT_EQ(bytes_of_saved(loaded), bytes);
    for (KVCache* each : {&cache, &loaded}) {
      for (const SequenceId id : each->sequences()) append_random(*each, id, 3, std::uint64_t(id));
      each->remove(each->fork(SequenceId{1}));
      each->add_sequence();
    }
    EXPECT_EQ(all_contents(loaded), all_contents(cache));
    const auto q = randn<float>({4, 2, 3, 6}, 1);
    EXPECT_TRUE(same_bits(attention(q, loaded, loaded.sequences()), attention(q, cache, cache.sequences())));
  });
}

TEST_F(SavedCache, AnEmptyOneComesBack) {
  save(KVCache(small_options), path("empty"));
  const KVCache loaded = load_cache(path("empty"), small_options);
  EXPECT_TRUE(loaded.sequences().empty());
  EXPECT_EQ(loaded.bytes_allocated(), 0);
}

TEST_F(SavedCache, AVersion1FileLoadsForEver) {
  KVCache cache = load_cache(ATTILE_VERSION_1_CACHE);
  EXPECT_EQ(cache.options(), small_cache(Storage::int8).options());
  EXPECT_EQ(cache.sequences(), (std::vector{SequenceId{1}, SequenceId{2}, SequenceId{3}}));
  EXPECT_EQ(cache.length(SequenceId{3}), 0);
  EXPECT_EQ(cache.bytes_in_use(), 4 * cache.page_bytes());
  for (const auto& [id, length] : {std::pair{SequenceId{1}, 11}, {SequenceId{2}, 9}}) {
    Heads keys = ramp(0, length, 6), values = ramp(0, length, 3);
    keys.slice(1, 2, 6).fill(0);
    values.slice(1, 2, 6).fill(0);
    EXPECT_TRUE(is_close(cache.keys(id), keys, {.absolute = 0.501 / 127}));
    EXPECT_TRUE(is_close(cache.values(id), values, {.absolute = 0.501 / 127}));
  }
  EXPECT_EQ(cache.add_sequence(), SequenceId{5});
}

TEST_F(SavedCache, HoldsNothingThatWasRemovedOrTruncated) {
  for (const Storage storage : storages) {
    KVCache fresh({.kv_heads = 2, .dim = 6, .storage = storage}), used(fresh.options());
    const SequenceId other = used.add_sequence();
    append_random(used, other, 300, 1);
    used.remove(other);
    fresh.remove(fresh.add_sequence());
    for (KVCache* cache : {&fresh, &used}) {
      const SequenceId id = cache->add_sequence();
      append_random(*cache, id, 70, 2);
      const SequenceId draft = cache->fork(id);
      if (cache == &used) append_random(*cache, draft, 20, 3);
      cache->remove(id);
      cache->truncate(draft, 67);
    }
    EXPECT_EQ(bytes_of_saved(used), bytes_of_saved(fresh));
    const auto keys = Safetensors(path("saved"))["keys"].load<float, 4>();
    EXPECT_TRUE(same_bits(keys[1].slice(1, 3, 64), zeros<float>({2, 61, 6})));
  }
}

TEST_F(SavedCache, NeedsNoSecondCopyInMemory) {
  KVCache cache({.kv_heads = 2, .dim = 32});
  append_random(cache, cache.add_sequence(), 4096, 1);
  const auto whole = std::size_t(cache.bytes_in_use());
  EXPECT_LT(bytes_allocated_by([&] { save(cache, path("saved")); }), whole / 10);
  EXPECT_LT(bytes_allocated_by([&] { load_cache(path("saved")); }), whole + whole / 10);
}

TEST_F(SavedCache, OtherOptionsAreRefusedExceptAMemoryLimitThatItFits) {
  const std::string file = put("good", good_);
  const auto load_with = [&](const std::function<void(CacheOptions&)>& change) {
    CacheOptions options = small_cache(Storage::int8).options();
    change(options);
    return [=] { EXPECT_EQ(load_cache(file, options).options(), options); };
  };
  EXPECT_TRUE(fails_with("kv_heads is 2, not 4", load_with([](CacheOptions& o) { o.kv_heads = 4; })));
  EXPECT_TRUE(fails_with("dim is 6, not 8", load_with([](CacheOptions& o) { o.dim = 8; })));
  EXPECT_TRUE(fails_with("int8, not float16", load_with([](CacheOptions& o) { o.storage = Storage::float16; })));
  EXPECT_TRUE(fails_with("window_first is 1", load_with([](CacheOptions& o) { o.window = Window::last(3); })));
  EXPECT_TRUE(fails_with("memory limit", load_with([](CacheOptions& o) { o.memory_limit = 100; })));
  load_with([](CacheOptions& o) { o.memory_limit = 0; })();
}

TEST_F(SavedCache, ABadHeaderIsRefused) {
  EXPECT_TRUE(refuses("not a saved cache", metadata("format", "pt")));
  EXPECT_TRUE(refuses("not a saved cache", [](detail::Json& header, std::string&) { header.erase("__metadata__"); }));
  EXPECT_TRUE(refuses("version 2, but this attile reads version 1", metadata("version", "2")));
  EXPECT_TRUE(refuses("\"int4\" is not known", metadata("storage", "int4")));
  EXPECT_TRUE(refuses("must be [4, 2, 2, 6] of float32", metadata("storage", "float32")));
  EXPECT_TRUE(refuses("page_tokens is 0", metadata("page_tokens", "0")));
  EXPECT_TRUE(refuses("must be [4, 2, 65536, 4]", metadata("page_tokens", "65536")));
  EXPECT_TRUE(refuses("must be [4, 65536, 2, 4]", metadata("kv_heads", "65536")));
  EXPECT_TRUE(refuses("value_dim is 0, not 6", metadata("value_dim", "0")));
  EXPECT_TRUE(refuses("memory limit", metadata("memory_limit", "1")));
  EXPECT_TRUE(refuses("next_id", metadata("next_id", "3")));
  EXPECT_TRUE(refuses("next_id", metadata("next_id", "9223372036854775807")));
  for (const char* text : {"", "-1", "6 ", "1e3", "99999999999999999999"}) {
    EXPECT_TRUE(refuses("must be an integer", metadata("dim", text)));
  }
  EXPECT_TRUE(refuses("no \"dim\"", [](detail::Json& header, std::string&) { header["__metadata__"].erase("dim"); }));
  EXPECT_TRUE(refuses("no tensor \"values\"", [](detail::Json& header, std::string&) {
    header["other"] = header["values"];
    header.erase("values");
  }));
}

TEST_F(SavedCache, BadTablesAreRefused) {
  // "sequences" is {1, 11, 1, 3}, {2, 9, 1, 3}, {3, 0, 0, 0}, and "page_table" is 0 1 2 3, 0 1 2.
  const auto sequences = [](std::size_t index, std::int64_t value) { return element("sequences", index, value); };
  EXPECT_TRUE(refuses("ids must ascend", sequences(0, -1)));
  EXPECT_TRUE(refuses("ids must ascend", sequences(4, 1)));
  EXPECT_TRUE(refuses("length -1", sequences(1, -1)));
  EXPECT_TRUE(refuses("the limit is", sequences(1, std::numeric_limits<std::int64_t>::max())));
  EXPECT_TRUE(refuses("ends within sequence 1", sequences(1, 2'000'000'000)));
  EXPECT_TRUE(refuses("1 entries too many", sequences(5, 8)));
  EXPECT_TRUE(refuses("dropped pages", sequences(2, 0)));
  EXPECT_TRUE(refuses("dropped pages", sequences(3, 5)));
  EXPECT_TRUE(refuses("dropped pages", sequences(3, std::numeric_limits<std::int64_t>::min())));
  EXPECT_TRUE(refuses("names page 4, but there are 4", element("page_table", 1, 4)));
  EXPECT_TRUE(refuses("names page -1", element("page_table", 6, -1)));
  EXPECT_TRUE(refuses("page 0 is used at two positions", element("page_table", 1, 0)));
  EXPECT_TRUE(refuses("page 3 is in no sequence", [&](detail::Json& header, std::string& data) {
    sequences(1, 9)(header, data);
    sequences(9, 1)(header, data);  // so that the table is as long as before
    for (const int entry : {3, 4, 5, 6}) element("page_table", std::size_t(entry), entry % 3)(header, data);
  }));
  EXPECT_TRUE(refuses("names channel 6, but dim is 6", element("key_outliers", 63, 0x3F80'0006U)));
}

TEST_F(SavedCache, AFileCutAnywhereIsRefusedAndOneChangedAnywhereIsRefusedOrUsable) {
  const auto read = [](const std::string& bytes) {
    const detail::CacheReader reader({{"load_cache", "bytes"}, bytes, nullptr});
    return reader.read(reader.options());
  };
  EXPECT_TRUE(fails_with("cut short", [&] { load_cache(put("cut", good_.substr(0, good_.size() - 1))); }));
  int usable = 0;
  for (std::size_t at = 0; at < good_.size(); ++at) {
    EXPECT_THROW(read(good_.substr(0, at)), FileError) << at;
    std::string changed = good_;
    changed[at] = char(changed[at] ^ 1 << at % 3);
    try {
      KVCache cache = read(changed);
      for (const SequenceId id : cache.sequences()) {
        append_random(cache, id, 1, 1);
        attention(randn<float>({2, 1, 6}, 1), cache, id);
        cache.remove(id);
      }
      EXPECT_EQ(cache.bytes_in_use(), 0) << at;
      ++usable;
    } catch (const FileError&) {
      continue;
    }
  }
  EXPECT_GT(usable, 100);
}

}  // namespace
}  // namespace attile::test

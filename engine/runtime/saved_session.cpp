#include "engine/runtime/saved_session.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <utility>

namespace carat {
namespace {

/// Returns the blocks that one page holds of the first `size` tokens. There is one, unless the
/// model is unpaged.
std::vector<KvBlock> blocks_in(const PageGeometry& geometry, int pool, int page, int size) {
  std::vector<KvBlock> blocks;
  const int end = std::min((page + 1) * geometry.page_tokens, size);
  for (int first = page * geometry.page_tokens; first < end; first += block_tokens)
    blocks.push_back({pool, first / block_tokens});
  return blocks;
}

[[noreturn]] void refuse_cache(const SessionReader& file, std::string_view reason) {
  throw Error(fmt::format("{}: the KV cache {}", file.path().string(), reason));
}

void check_origin(const SessionReader& file, const CacheOrigin& found, const CacheOrigin& own) {
  if (found.model != own.model) refuse_cache(file, "is from another model");
  if (found != own) {
    refuse_cache(file, fmt::format("has another type than the model's, which is {}",
                                   gguf::type_info(own.type).name));
  }
}

void read_cache(LoadedModel& model, SessionReader& file, SequenceState& sequence,
                const ResolveTokens& resolve) {
  ModelRunner& runner = model.runner();
  const PageGeometry& geometry = runner.geometry();
  const CacheIndex& index = file.read_index();
  if (index.tokens.empty()) return;
  check_origin(file, index.origin, cache_origin(model));
  std::vector<Token> tokens = resolve(index.tokens);
  if (std::ranges::any_of(tokens, is_media_token) && index.mmproj != model.mmproj_fingerprint())
    refuse_cache(file, "is from another mmproj");
  const int size = std::min(static_cast<int>(tokens.size()), geometry.context);
  tokens.resize(size);

  std::map<KvBlock, int> places;
  for (int place = 0; place < std::ssize(index.blocks); ++place)
    places[index.blocks[place]] = place;
  const auto has_page = [&](int pool, int page) {
    return std::ranges::all_of(blocks_in(geometry, pool, page, size),
                               [&](KvBlock block) { return places.contains(block); });
  };
  const auto fill = [&](int pool, int page, PageId id) {
    if (!has_page(pool, page)) refuse_cache(file, "is damaged: a block is missing");
    for (const KvBlock block : blocks_in(geometry, pool, page, size)) {
      runner.write_page(pool, id, block.number * block_tokens % geometry.page_tokens,
                        file.read_block(places.at(block)));
    }
  };

  sequence.truncate_and_append(0, tokens);
  const PageLimits limits = {.hard = runner.page_budget().total_bytes()};
  if (!sequence.pages().restore(tokens, index.checkpoints, limits, has_page, fill))
    refuse_cache(file, "does not fit in the memory that is left");
  if (sequence.num_computed() == 0) refuse_cache(file, "does not suit this context and its pages");
}

}  // namespace

CacheOrigin cache_origin(LoadedModel& model) {
  const ModelRunner& runner = model.runner();
  const bool is_f16 = runner.cache_format() == kernels::Format::f16;
  return {model.fingerprint(),
          is_f16 ? gguf::TensorType::f16 : gguf::TensorType::q8_0,
          {runner.token_bytes(global_pool), runner.token_bytes(sliding_pool)}};
}

void save_session(LoadedModel& model, const std::filesystem::path& path, SessionKind kind,
                  std::span<const std::byte> history, SequenceState& sequence, int limit) {
  ModelRunner& runner = model.runner();
  const PageGeometry& geometry = runner.geometry();
  const kernels::PageTables tables = sequence.pages().tables();
  const int size = sequence.pages().resume_point(limit);

  CacheIndex index = {cache_origin(model)};
  for (const Token token : sequence.tokens().first(size))
    index.tokens.push_back(is_media_token(token) ? media_token : token);
  if (std::ranges::any_of(index.tokens, is_media_token)) index.mmproj = model.mmproj_fingerprint();
  for (const int held : sequence.pages().held_checkpoints())
    index.checkpoints.push_back(std::min(held, size));
  for (const int pool : {global_pool, sliding_pool}) {
    for (int page = 0; page < geometry.pages_for(size); ++page) {
      if (tables[pool][page] == kernels::no_page) continue;
      for (const KvBlock block : blocks_in(geometry, pool, page, size))
        index.blocks.push_back(block);
    }
  }

  AtomicFile file(path);
  write_session(file, kind, history, index, [&](KvBlock block, std::span<std::byte> rows) {
    const int first = block.number * block_tokens;
    runner.read_page(block.pool, tables[block.pool][first / geometry.page_tokens],
                     first % geometry.page_tokens, rows);
  });
  file.commit();
}

void restore_cache(LoadedModel& model, SessionReader& file, SequenceState& sequence,
                   const ResolveTokens& resolve) {
  sequence.truncate_and_append(0);
  try {
    read_cache(model, file, sequence, resolve);
  } catch (const std::exception& error) {
    sequence.truncate_and_append(0);
    model.notify(fmt::format("{}; the session will be computed again", error.what()));
  }
}

}  // namespace carat

#include "carat/c.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <new>

#include "carat/carat.h"
#include "carat/hub.h"
#include "carat/media.h"
#include "engine/bindings/exclusive.h"

struct carat_model {
  carat::Model model;
  carat::Tokenizer tokenizer = model.tokenizer();
  carat_model_info info = {};
};

// A call works only on its lease, so it survives if its handle is freed meanwhile.
struct carat_chat {
  struct State {
    carat::Chat chat;
    // The latest answer, and the view of it that C gets.
    carat::Message answer = {};
    std::vector<carat_tool_call> calls = {};
    carat_reply reply = {};
  };

  explicit carat_chat(carat::Chat chat) : state(State{std::move(chat)}) {}

  carat::bindings::Exclusive<State> state;
};

struct carat_sequence {
  carat::bindings::Exclusive<carat::Sequence> sequence;
};

namespace {

using namespace carat;

/// A failure with a status of its own. It is no carat::Error, so the hub lets it through.
class Failure : public std::exception {
 public:
  Failure(carat_status code, std::string message) : status(code), message_(std::move(message)) {}
  const char* what() const noexcept override { return message_.c_str(); }

  carat_status status;

 private:
  std::string message_;
};

thread_local std::string error_message;

carat_status fail(carat_status status, const char* message) noexcept {
  try {
    error_message = message;
  } catch (const std::bad_alloc&) {
    error_message.clear();
  }
  return status;
}

/// Converts the exception that is being handled.
carat_status current_status() noexcept {
  try {
    throw;
  } catch (const Failure& failure) {
    return fail(failure.status, failure.what());
  } catch (const ContextFull& error) {
    return fail(CARAT_CONTEXT_FULL, error.what());
  } catch (const bindings::Busy& error) {
    return fail(CARAT_BUSY, error.what());
  } catch (const std::bad_alloc&) {
    return fail(CARAT_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return fail(CARAT_ERROR, error.what());
  } catch (...) {
    return fail(CARAT_ERROR, "a callback threw an exception");
  }
}

/// Every function of the API does its work through this, so no exception leaves it.
carat_status guarded(const auto& work) noexcept {
  try {
    work();
    return CARAT_OK;
  } catch (...) {
    return current_status();
  }
}

template <typename T>
T* required(T* pointer, std::string_view name) {
  if (pointer == nullptr) throw Failure(CARAT_INVALID_ARGUMENT, fmt::format("{} is NULL", name));
  return pointer;
}

template <typename T>
std::span<T> array_of(T* data, std::size_t count, std::string_view name) {
  return {count == 0 ? data : required(data, name), count};
}

const char* or_empty(const char* text) { return text != nullptr ? text : ""; }

template <typename T>
std::optional<T> unless_negative(T number) {
  return number < 0 ? std::nullopt : std::optional(number);
}

/// Returns the C++ value for a C enumerator, given in the order of the C enum.
template <typename T, std::size_t Count>
T enumerated(int value, const T (&values)[Count], std::string_view name) {
  if (value >= 0 && value < static_cast<int>(Count)) return values[value];
  throw Failure(CARAT_INVALID_ARGUMENT,
                fmt::format("{}: expected 0 to {}, found {}", name, Count - 1, value));
}

template <typename T>
void copy_out(const auto& result, T* buffer, std::size_t capacity, std::size_t* size) {
  *required(size, "the pointer for the result's size") = result.size();
  if (result.size() > capacity) {
    throw Failure(CARAT_BUFFER_TOO_SMALL,
                  fmt::format("capacity: expected at least {}, found {}", result.size(), capacity));
  }
  std::ranges::copy(result, array_of(buffer, capacity, "the buffer").begin());
}

/// Stores a new handle, or NULL if `make` fails.
template <typename Handle>
carat_status create(Handle** handle, const auto& make) {
  return guarded([&] {
    *required(handle, "the pointer for the new handle") = nullptr;
    *handle = make();
  });
}

carat_status with_chat(carat_chat* chat, const auto& work) {
  return guarded([&] { work(required(chat, "chat")->state.lease()->chat); });
}

carat_status with_options(carat_chat* chat, const auto& work) {
  return with_chat(chat, [&](Chat& leased) { work(leased.options()); });
}

carat_status with_last_message(carat_chat* chat, const auto& work) {
  return with_chat(chat, [&](Chat& leased) {
    if (leased.history().empty()) throw Error("there is no message to extend; add one first");
    work(leased.history().back());
  });
}

carat_status with_sequence(carat_sequence* sequence, const auto& work) {
  return guarded([&] { work(*required(sequence, "sequence")->sequence.lease()); });
}

/// Fields that the caller's header did not have yet are zero.
carat_load_options complete(const carat_load_options* given) {
  carat_load_options options = {};
  if (given == nullptr) return options;
  constexpr std::size_t first_size =
      offsetof(carat_load_options, on_progress) + sizeof options.on_progress;
  if (given->size < first_size || given->size > sizeof options) {
    throw Failure(CARAT_INVALID_ARGUMENT,
                  fmt::format("options.size: expected {}, found {}", sizeof options, given->size));
  }
  std::memcpy(&options, given, given->size);
  return options;
}

Model load_by_name(const char* name, const carat_load_options& options) {
  LoadOptions load = {.device = enumerated(
                          options.device, {Device::automatic, Device::cpu, Device::cuda}, "device"),
                      .context = options.context,
                      .threads = options.threads,
                      .drafter = or_empty(options.drafter),
                      .mmproj = or_empty(options.mmproj)};
  if (options.gpu_layers != 0) load.gpu_layers = options.gpu_layers;
  load.vram = options.vram;
  load.cache_type = enumerated(options.cache_type, {CacheType::f16, CacheType::q8_0}, "cache_type");
  const auto on_notice = [options](std::string_view message) {
    if (options.on_notice != nullptr) options.on_notice(options.user, std::string(message).c_str());
  };
  const auto on_progress = [options](hub::Stage, std::uint64_t done, std::uint64_t total) {
    if (options.on_progress != nullptr && !options.on_progress(options.user, done, total))
      throw Failure(CARAT_STOPPED, "the download was stopped; the next try resumes it");
  };
  return hub::load(name, load, {on_notice, on_progress});
}

const carat_reply* keep(carat_chat::State& chat, Reply reply) {
  static_assert(static_cast<int>(FinishReason::stopped) == CARAT_FINISH_STOPPED);
  const Message& answer = chat.answer = std::move(reply.message);
  chat.calls.clear();
  for (const ToolCall& call : answer.calls)
    chat.calls.push_back({call.name.c_str(), call.arguments.c_str()});
  chat.reply = {.text = answer.text.c_str(),
                .text_size = answer.text.size(),
                .thought = answer.thought.c_str(),
                .thought_size = answer.thought.size(),
                .calls = chat.calls.data(),
                .call_count = chat.calls.size(),
                .finish = static_cast<carat_finish>(reply.reason),
                .prompt_tokens = reply.statistics.prompt_tokens,
                .cached_tokens = reply.statistics.cached_tokens,
                .generated_tokens = reply.statistics.generated_tokens,
                .prompt_seconds = reply.statistics.prompt_seconds,
                .generation_seconds = reply.statistics.generation_seconds};
  return &chat.reply;
}

/// `generate` calls `send` or `respond` with the callback and the Control that it is given.
carat_status answer(carat_chat* chat, carat_on_delta on_delta, void* user,
                    const carat_reply** reply, const auto& generate) {
  if (reply != nullptr) *reply = nullptr;
  return guarded([&] {
    const auto state = required(chat, "chat")->state.lease();
    std::stop_source source;
    carat_delta delta = {};
    const auto deliver = [&](const std::string& text, const std::string& thought) {
      if (on_delta == nullptr || source.stop_requested()) return;
      delta.text = text.c_str();
      delta.text_size = text.size();
      delta.thought = thought.c_str();
      delta.thought_size = thought.size();
      if (!on_delta(user, &delta)) source.request_stop();
    };
    const auto on_text = [&](const Delta& piece) {
      deliver(std::string(piece.text), std::string(piece.thought));
    };
    const auto on_progress = [&](int done, int total) {
      delta.prefill_done = done;
      delta.prefill_total = total;
      deliver("", "");
    };
    const carat_reply* kept =
        keep(*state, generate(state->chat, on_text, Control{source.get_token(), on_progress}));
    if (reply != nullptr) *reply = kept;
  });
}

int image_budget(int budget) { return budget == 0 ? Image::default_budget : budget; }

}  // namespace

const char* carat_error_message() { return error_message.c_str(); }

carat_status carat_model_load(const char* name, const carat_load_options* options,
                              carat_model** model) {
  return create(model, [&] {
    auto* handle = new carat_model{load_by_name(required(name, "name"), complete(options))};
    const ModelInfo& info = handle->model.info();
    handle->info = {.name = info.name.c_str(),
                    .device = info.device == Device::cpu ? CARAT_DEVICE_CPU : CARAT_DEVICE_CUDA,
                    .context = info.context,
                    .vocabulary = handle->tokenizer.size(),
                    .bos = handle->tokenizer.bos(),
                    .end_tokens = handle->tokenizer.end_tokens().data(),
                    .end_token_count = handle->tokenizer.end_tokens().size()};
    return handle;
  });
}

void carat_model_free(carat_model* model) { delete model; }

carat_status carat_model_get_info(const carat_model* model, const carat_model_info** info) {
  return guarded([&] { *required(info, "info") = &required(model, "model")->info; });
}

carat_status carat_tokenize(const carat_model* model, const char* text, size_t size, bool special,
                            carat_token* tokens, size_t capacity, size_t* count) {
  return guarded([&] {
    const Tokenizer& tokenizer = required(model, "model")->tokenizer;
    const std::string_view view(array_of(text, size, "text").data(), size);
    copy_out(special ? tokenizer.encode_special(view) : tokenizer.encode(view), tokens, capacity,
             count);
  });
}

carat_status carat_detokenize(const carat_model* model, const carat_token* tokens, size_t count,
                              char* bytes, size_t capacity, size_t* size) {
  return guarded([&] {
    const Tokenizer& tokenizer = required(model, "model")->tokenizer;
    std::string joined;
    for (const Token token : array_of(tokens, count, "tokens")) joined += tokenizer.bytes(token);
    copy_out(joined, bytes, capacity, size);
  });
}

carat_status carat_chat_create(const carat_model* model, carat_chat** chat) {
  return create(chat, [&] { return new carat_chat(Chat(required(model, "model")->model)); });
}

carat_status carat_chat_copy(carat_chat* chat, carat_chat** copy) {
  return create(copy, [&] { return new carat_chat(required(chat, "chat")->state.lease()->chat); });
}

void carat_chat_free(carat_chat* chat) { delete chat; }

carat_status carat_chat_set_system(carat_chat* chat, const char* system) {
  return with_options(chat,
                      [&](ChatOptions& options) { options.system = required(system, "system"); });
}

carat_status carat_chat_set_thinking(carat_chat* chat, bool thinking) {
  return with_options(chat, [&](ChatOptions& options) { options.thinking = thinking; });
}

carat_status carat_chat_set_max_tokens(carat_chat* chat, int max_tokens) {
  return with_options(
      chat, [&](ChatOptions& options) { options.max_tokens = unless_negative(max_tokens); });
}

carat_status carat_chat_set_sampling(carat_chat* chat, float temperature, int top_k, float top_p,
                                     float min_p) {
  return with_options(chat, [&](ChatOptions& options) {
    options.sampling.temperature = unless_negative(temperature);
    options.sampling.top_k = unless_negative(top_k);
    options.sampling.top_p = unless_negative(top_p);
    options.sampling.min_p = unless_negative(min_p);
  });
}

carat_status carat_chat_set_seed(carat_chat* chat, uint64_t seed) {
  return with_options(chat, [&](ChatOptions& options) { options.sampling.seed = seed; });
}

carat_status carat_chat_set_stop(carat_chat* chat, const char* const* stop, size_t count) {
  return with_options(chat, [&](ChatOptions& options) {
    std::vector<std::string> strings;
    for (const char* string : array_of(stop, count, "stop"))
      strings.emplace_back(required(string, "a stop string"));
    options.stop = std::move(strings);
  });
}

carat_status carat_chat_set_schema(carat_chat* chat, const char* schema) {
  return with_options(chat, [&](ChatOptions& options) {
    options.schema = schema != nullptr ? std::optional<std::string>(schema) : std::nullopt;
  });
}

carat_status carat_chat_set_drop_old_turns(carat_chat* chat, bool drop) {
  return with_options(chat, [&](ChatOptions& options) { options.drop_old_turns = drop; });
}

carat_status carat_chat_add_tool(carat_chat* chat, const char* name, const char* description,
                                 const char* parameters) {
  return with_options(chat, [&](ChatOptions& options) {
    options.tools.push_back({required(name, "name"), or_empty(description), or_empty(parameters)});
  });
}

carat_status carat_chat_clear_tools(carat_chat* chat) {
  return with_options(chat, [](ChatOptions& options) { options.tools.clear(); });
}

carat_status carat_chat_set_tool_use(carat_chat* chat, carat_tool_use use) {
  return with_options(chat, [&](ChatOptions& options) {
    using Mode = ToolUse::Mode;
    options.tool_use.mode = enumerated(use, {Mode::automatic, Mode::none, Mode::required}, "use");
  });
}

carat_status carat_chat_add_message(carat_chat* chat, carat_role role, const char* text) {
  return with_chat(chat, [&](Chat& leased) {
    leased.history().push_back(
        {enumerated(role, {Role::system, Role::user, Role::assistant, Role::tool}, "role"),
         required(text, "text")});
  });
}

carat_status carat_chat_append_text(carat_chat* chat, const char* text) {
  return with_last_message(chat, [&](Message& last) { last.text += required(text, "text"); });
}

carat_status carat_chat_append_image(carat_chat* chat, const void* bytes, size_t size, int budget) {
  return with_last_message(chat, [&](Message& last) {
    const std::string_view file(static_cast<const char*>(required(bytes, "bytes")), size);
    last.images.push_back({media::decode_image(file, image_budget(budget)), last.text.size()});
  });
}

carat_status carat_chat_append_image_file(carat_chat* chat, const char* path, int budget) {
  return with_last_message(chat, [&](Message& last) {
    last.images.push_back(
        {media::read_image(required(path, "path"), image_budget(budget)), last.text.size()});
  });
}

carat_status carat_chat_append_audio(carat_chat* chat, const void* bytes, size_t size) {
  return with_last_message(chat, [&](Message& last) {
    const std::string_view file(static_cast<const char*>(required(bytes, "bytes")), size);
    last.audio.push_back({media::decode_audio(file), last.text.size()});
  });
}

carat_status carat_chat_append_audio_file(carat_chat* chat, const char* path) {
  return with_last_message(chat, [&](Message& last) {
    last.audio.push_back({media::read_audio(required(path, "path")), last.text.size()});
  });
}

carat_status carat_chat_count_messages(carat_chat* chat, size_t* count) {
  return with_chat(chat,
                   [&](Chat& leased) { *required(count, "count") = leased.history().size(); });
}

carat_status carat_chat_truncate(carat_chat* chat, size_t count) {
  return with_chat(chat, [&](Chat& leased) {
    std::vector<Message>& history = leased.history();
    if (count > history.size())
      throw Error(fmt::format("count: expected at most {}, found {}", history.size(), count));
    history.resize(count);
  });
}

carat_status carat_chat_get_history(carat_chat* chat, char* json, size_t capacity, size_t* size) {
  return with_chat(chat, [&](Chat& leased) {
    copy_out(history_to_json(leased.history()), json, capacity, size);
  });
}

carat_status carat_chat_set_history(carat_chat* chat, const char* json, size_t size) {
  return with_chat(chat, [&](Chat& leased) {
    leased.history() = history_from_json({required(json, "json"), size});
  });
}

carat_status carat_chat_send(carat_chat* chat, const char* text, carat_on_delta on_delta,
                             void* user, const carat_reply** reply) {
  return answer(chat, on_delta, user, reply, [&](Chat& leased, const auto&... rest) {
    return leased.send(std::string_view(required(text, "text")), rest...);
  });
}

carat_status carat_chat_respond(carat_chat* chat, carat_on_delta on_delta, void* user,
                                const carat_reply** reply) {
  return answer(chat, on_delta, user, reply,
                [](Chat& leased, const auto&... rest) { return leased.respond(rest...); });
}

carat_status carat_chat_save(carat_chat* chat, const char* path) {
  return with_chat(chat, [&](Chat& leased) { leased.save(required(path, "path")); });
}

carat_status carat_chat_load(carat_chat* chat, const char* path) {
  return with_chat(chat, [&](Chat& leased) { leased.load(required(path, "path")); });
}

carat_status carat_sequence_create(const carat_model* model, carat_sequence** sequence) {
  return create(sequence, [&] {
    return new carat_sequence{bindings::Exclusive(Sequence(required(model, "model")->model))};
  });
}

void carat_sequence_free(carat_sequence* sequence) { delete sequence; }

carat_status carat_sequence_feed(carat_sequence* sequence, const carat_token* tokens, size_t count,
                                 carat_logits logits) {
  return with_sequence(sequence, [&](Sequence& leased) {
    leased.feed(array_of(tokens, count, "tokens"),
                enumerated(logits, {Logits::none, Logits::last, Logits::all}, "logits"));
  });
}

carat_status carat_sequence_get_logits(carat_sequence* sequence, const float** logits,
                                       size_t* count) {
  return with_sequence(sequence, [&](Sequence& leased) {
    const std::span<const float> rows = leased.logits();
    *required(logits, "logits") = rows.data();
    *required(count, "count") = rows.size();
  });
}

carat_status carat_sequence_rewind(carat_sequence* sequence, int count) {
  return with_sequence(sequence, [&](Sequence& leased) { leased.rewind(count); });
}

// carat's C API, for C11 and for other languages' foreign function interfaces.
//
// Strings are UTF-8 and end with a NUL. No pointer may be NULL unless its comment says so. A call
// that fails changes no handle. A model may be used by any number of threads at once, and a chat or
// a sequence by one at a time. Callbacks run on the calling thread, and must return normally.
// Structs and enums gain members only at their end.
#ifndef CARAT_C_H
#define CARAT_C_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define CARAT_C extern "C" __attribute__((visibility("default")))
#else
#define CARAT_C
#endif

// ---- Errors

typedef enum carat_status {
  CARAT_OK,
  CARAT_ERROR,             ///< bad input or a missing resource
  CARAT_INVALID_ARGUMENT,  ///< a NULL pointer, or a value that is not in its enum
  CARAT_CONTEXT_FULL,      ///< the tokens would not fit in the context
  CARAT_BUFFER_TOO_SMALL,  ///< the size that is needed has been stored
  CARAT_BUSY,              ///< the handle is in use by another call
  CARAT_STOPPED,           ///< a callback stopped a download
  CARAT_OUT_OF_MEMORY,
} carat_status;

/// Describes this thread's latest failure. The string is valid until its next one.
CARAT_C const char* carat_error_message(void);

// ---- Models

typedef struct carat_model carat_model;
typedef int32_t carat_token;

typedef enum carat_device { CARAT_DEVICE_AUTO, CARAT_DEVICE_CPU, CARAT_DEVICE_CUDA } carat_device;

typedef enum carat_cache_type { CARAT_CACHE_F16, CARAT_CACHE_Q8_0 } carat_cache_type;

/// Zero or NULL in any field but `size` takes the default.
typedef struct carat_load_options {
  size_t size;  ///< sizeof(carat_load_options), by which a later release knows the fields you have
  carat_device device;
  int context;     ///< in tokens
  int threads;     ///< CPU threads
  int gpu_layers;  ///< how many layers to offload; the default is what fits
  size_t vram;     ///< the most GPU memory to use, in bytes; the default is what is free
  carat_cache_type cache_type;  ///< of the KV cache
  const char* drafter;          ///< the path of a draft model; the default is the model's own
  const char* mmproj;  ///< the path of a multimodal projector; the default is the model's own

  /// The model keeps these three, since its mmproj is downloaded only when it is first needed.
  void* user;
  void (*on_notice)(void* user, const char* message);
  /// Follows the download or the verification of a file, in bytes. Returns false to stop it.
  bool (*on_progress)(void* user, uint64_t done, uint64_t total);
} carat_load_options;

typedef struct carat_model_info {
  const char* name;     ///< the size, such as "E2B"
  carat_device device;  ///< CARAT_DEVICE_CUDA if any of the model runs there
  int context;
  int vocabulary;  ///< how many tokens there are, and so how many logits in a row
  carat_token bos;
  const carat_token* end_tokens;
  size_t end_token_count;
} carat_model_info;

/// `name` is a path, "demo", a short name such as "e2b", an Ollama name or a Hugging Face
/// repository, which is downloaded if need be. `options` may be NULL.
CARAT_C carat_status carat_model_load(const char* name, const carat_load_options* options,
                                      carat_model** model);

/// Chats and sequences keep what they need of their model. Each `free` accepts NULL.
CARAT_C void carat_model_free(carat_model* model);

/// The result lives as long as the handle.
CARAT_C carat_status carat_model_get_info(const carat_model* model, const carat_model_info** info);

// ---- Tokens. Each call stores the size of its result even if the buffer is too small, and the
// buffer may be NULL if its capacity is 0. Text has a size here, and no NUL at its end.

/// Adds no BOS token. With `special`, the spellings of special tokens become those tokens, which is
/// for prompts that you have templated yourself, and not for a user's text.
CARAT_C carat_status carat_tokenize(const carat_model* model, const char* text, size_t size,
                                    bool special, carat_token* tokens, size_t capacity,
                                    size_t* count);

/// Writes the bytes that the tokens stand for, which need not be whole characters.
CARAT_C carat_status carat_detokenize(const carat_model* model, const carat_token* tokens,
                                      size_t count, char* bytes, size_t capacity, size_t* size);

// ---- Chats

typedef struct carat_chat carat_chat;

CARAT_C carat_status carat_chat_create(const carat_model* model, carat_chat** chat);
/// The copy shares the KV pages, and the two go on independently.
CARAT_C carat_status carat_chat_copy(carat_chat* chat, carat_chat** copy);
/// If the chat's own callback frees it, the answer goes on but leaves no reply to read.
CARAT_C void carat_chat_free(carat_chat* chat);

typedef enum carat_tool_use {
  CARAT_TOOLS_AUTO,
  CARAT_TOOLS_NONE,
  CARAT_TOOLS_REQUIRED,
} carat_tool_use;

// Settings apply from the next answer on, which is also when their values are checked.
CARAT_C carat_status carat_chat_set_system(carat_chat* chat, const char* system);
CARAT_C carat_status carat_chat_set_thinking(carat_chat* chat, bool thinking);
/// A negative number lifts the limit.
CARAT_C carat_status carat_chat_set_max_tokens(carat_chat* chat, int max_tokens);
/// A negative number takes the model's own value. Temperature 0 is greedy decoding.
CARAT_C carat_status carat_chat_set_sampling(carat_chat* chat, float temperature, int top_k,
                                             float top_p, float min_p);
CARAT_C carat_status carat_chat_set_seed(carat_chat* chat, uint64_t seed);
/// An answer ends just before the first of these strings.
CARAT_C carat_status carat_chat_set_stop(carat_chat* chat, const char* const* stop, size_t count);
/// A JSON Schema that the text of an answer satisfies, or NULL for none.
CARAT_C carat_status carat_chat_set_schema(carat_chat* chat, const char* schema);
/// Whether the oldest turns are dropped from the history when the context is nearly full.
CARAT_C carat_status carat_chat_set_drop_old_turns(carat_chat* chat, bool drop);
/// `parameters` is a JSON Schema for the object of arguments. It and `description` may be NULL.
CARAT_C carat_status carat_chat_add_tool(carat_chat* chat, const char* name,
                                         const char* description, const char* parameters);
CARAT_C carat_status carat_chat_clear_tools(carat_chat* chat);
CARAT_C carat_status carat_chat_set_tool_use(carat_chat* chat, carat_tool_use use);

typedef enum carat_role {
  CARAT_ROLE_SYSTEM,
  CARAT_ROLE_USER,
  CARAT_ROLE_ASSISTANT,
  CARAT_ROLE_TOOL,  ///< the result of the next call that has none yet
} carat_role;

/// Adds a message to the history, without answering it.
CARAT_C carat_status carat_chat_add_message(carat_chat* chat, carat_role role, const char* text);

// These extend the last message. An image is a JPEG, PNG, WebP, GIF or BMP file, and `budget` is
// the most tokens that it may take: 70, 140, 280, 560 or 1120, or 0 for the default.
CARAT_C carat_status carat_chat_append_text(carat_chat* chat, const char* text);
CARAT_C carat_status carat_chat_append_image(carat_chat* chat, const void* bytes, size_t size,
                                             int budget);
CARAT_C carat_status carat_chat_append_image_file(carat_chat* chat, const char* path, int budget);
// An audio clip is a WAV, FLAC, MP3 or Ogg file.
CARAT_C carat_status carat_chat_append_audio(carat_chat* chat, const void* bytes, size_t size);
CARAT_C carat_status carat_chat_append_audio_file(carat_chat* chat, const char* path);

CARAT_C carat_status carat_chat_count_messages(carat_chat* chat, size_t* count);
/// Keeps the first `count` messages.
CARAT_C carat_status carat_chat_truncate(carat_chat* chat, size_t count);

/// Writes the history as a JSON array in the form of OpenAI's `messages`. The buffer works as that
/// of `carat_detokenize`.
CARAT_C carat_status carat_chat_get_history(carat_chat* chat, char* json, size_t capacity,
                                            size_t* size);
CARAT_C carat_status carat_chat_set_history(carat_chat* chat, const char* json, size_t size);

/// The next piece of an answer. During prefill the strings are empty, and the numbers advance.
typedef struct carat_delta {
  const char* text;
  size_t text_size;
  const char* thought;
  size_t thought_size;
  int prefill_done;
  int prefill_total;
} carat_delta;

/// Returns false to stop the answer, which is no error, and is then not called again. `delta` is
/// valid during the call.
typedef bool (*carat_on_delta)(void* user, const carat_delta* delta);

typedef struct carat_tool_call {
  const char* name;
  const char* arguments;  ///< a JSON object
} carat_tool_call;

typedef enum carat_finish {
  CARAT_FINISH_END_OF_TURN,
  CARAT_FINISH_STOP_STRING,
  CARAT_FINISH_TOOL_CALLS,
  CARAT_FINISH_LENGTH,
  CARAT_FINISH_CONTEXT,
  CARAT_FINISH_STOPPED,
} carat_finish;

/// It belongs to the chat, and is valid until the chat's next answer.
typedef struct carat_reply {
  const char* text;
  size_t text_size;
  const char* thought;
  size_t thought_size;
  const carat_tool_call* calls;
  size_t call_count;
  carat_finish finish;
  int prompt_tokens;
  int cached_tokens;  ///< prompt tokens that were found in the KV cache
  int generated_tokens;
  double prompt_seconds;
  double generation_seconds;
} carat_reply;

/// Adds a user message and the answer to it to the history. `on_delta`, `user` and `reply` may be
/// NULL.
CARAT_C carat_status carat_chat_send(carat_chat* chat, const char* text, carat_on_delta on_delta,
                                     void* user, const carat_reply** reply);

/// Adds the answer to the history as it stands.
CARAT_C carat_status carat_chat_respond(carat_chat* chat, carat_on_delta on_delta, void* user,
                                        const carat_reply** reply);

// These write and read a session file: the history, the system prompt and the KV cache.
CARAT_C carat_status carat_chat_save(carat_chat* chat, const char* path);
CARAT_C carat_status carat_chat_load(carat_chat* chat, const char* path);

// ---- Logits

/// A run of tokens with its KV cache. It must begin with the BOS token.
typedef struct carat_sequence carat_sequence;

typedef enum carat_logits { CARAT_LOGITS_NONE, CARAT_LOGITS_LAST, CARAT_LOGITS_ALL } carat_logits;

CARAT_C carat_status carat_sequence_create(const carat_model* model, carat_sequence** sequence);
CARAT_C void carat_sequence_free(carat_sequence* sequence);

/// Appends the tokens, and computes the logits of none, the last or all of their positions.
CARAT_C carat_status carat_sequence_feed(carat_sequence* sequence, const carat_token* tokens,
                                         size_t count, carat_logits logits);

/// Gives the last feed's rows of logits, `count` numbers in all, until the sequence next changes.
CARAT_C carat_status carat_sequence_get_logits(carat_sequence* sequence, const float** logits,
                                               size_t* count);

/// Keeps the first `count` tokens.
CARAT_C carat_status carat_sequence_rewind(carat_sequence* sequence, int count);

#undef CARAT_C

#endif  // CARAT_C_H

// Uses the whole C API from C11: c_test MODEL MMPROJ IMAGE SESSION CLIP. The model is synthetic.
#include <carat/c.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) check((condition), #condition, __LINE__)
#define OK(call) CHECK((call) == CARAT_OK)
#define FAILS(call, status, words) \
  CHECK((call) == (status) && strstr(carat_error_message(), (words)) != NULL)

static void check(bool holds, const char* condition, int line) {
  if (holds) return;
  fprintf(stderr, "line %d: %s\nlatest error: %s\n", line, condition, carat_error_message());
  exit(1);
}

static carat_chat* greedy_chat(const carat_model* model) {
  carat_chat* chat = NULL;
  OK(carat_chat_create(model, &chat));
  OK(carat_chat_set_sampling(chat, 0, -1, -1, -1));
  return chat;
}

static size_t count_messages(carat_chat* chat) {
  size_t count = 0;
  OK(carat_chat_count_messages(chat, &count));
  return count;
}

static const carat_reply* ask(carat_chat* chat, const char* text) {
  const carat_reply* reply = NULL;
  OK(carat_chat_send(chat, text, NULL, NULL, &reply));
  return reply;
}

typedef struct {
  char text[256];
  int prefilled;
} Streamed;

static bool collect(void* user, const carat_delta* delta) {
  Streamed* streamed = user;
  CHECK(strlen(delta->text) == delta->text_size);
  strncat(streamed->text, delta->text, sizeof streamed->text - strlen(streamed->text) - 1);
  streamed->prefilled = delta->prefill_done;
  return true;
}

/// Its chat is busy during the callback.
static bool stop_at_first_text(void* chat, const carat_delta* delta) {
  FAILS(carat_chat_send(chat, "Hello", NULL, NULL, NULL), CARAT_BUSY, "in use");
  return delta->text_size == 0;
}

static bool count_and_stop(void* calls, const carat_delta* delta) {
  CHECK(delta->prefill_done > 0);
  ++*(int*)calls;
  return false;
}

static bool free_chat(void* chat, const carat_delta* delta) {
  carat_chat_free(*(carat_chat**)chat);
  *(carat_chat**)chat = NULL;
  return delta != NULL;
}

static void test_callbacks(const carat_model* model) {
  // The step that ends the prefill also samples a token.
  carat_chat* chat = greedy_chat(model);
  int calls = 0;
  OK(carat_chat_send(chat, "Hello", count_and_stop, &calls, NULL));
  CHECK(calls == 1);
  OK(carat_chat_send(chat, "What is 23 + 45?", free_chat, &chat, NULL));
  CHECK(chat == NULL);
}

static void test_answers(const carat_model* model) {
  carat_chat* chat = greedy_chat(model);
  const carat_reply* reply = NULL;
  Streamed streamed = {0};
  OK(carat_chat_set_system(chat, "Be brief."));
  OK(carat_chat_send(chat, "What is 23 + 45?", collect, &streamed, &reply));
  CHECK(strcmp(reply->text, "23 + 45 = 68.") == 0 && strcmp(streamed.text, reply->text) == 0);
  CHECK(reply->finish == CARAT_FINISH_END_OF_TURN && streamed.prefilled == reply->prompt_tokens);

  OK(carat_chat_send(chat, "What is 12 + 30?", stop_at_first_text, chat, &reply));
  CHECK(reply->finish == CARAT_FINISH_STOPPED && reply->cached_tokens > 0);
  CHECK(reply->text_size > 0 && strstr(reply->text, "42") == NULL && count_messages(chat) == 4);

  OK(carat_chat_truncate(chat, 0));
  OK(carat_chat_set_stop(chat, (const char*[]){" ="}, 1));
  reply = ask(chat, "What is 23 + 45?");
  CHECK(strcmp(reply->text, "23 + 45") == 0 && reply->finish == CARAT_FINISH_STOP_STRING);

  OK(carat_chat_set_stop(chat, NULL, 0));
  OK(carat_chat_set_schema(chat, "{\"const\": \"seven\"}"));
  CHECK(strcmp(ask(chat, "Hello")->text, "\"seven\"") == 0);

  OK(carat_chat_set_schema(chat, NULL));
  OK(carat_chat_set_max_tokens(chat, 2));
  CHECK(ask(chat, "What is 23 + 45?")->finish == CARAT_FINISH_LENGTH);

  OK(carat_chat_truncate(chat, 0));
  OK(carat_chat_set_max_tokens(chat, -1));
  OK(carat_chat_set_thinking(chat, true));
  CHECK(ask(chat, "What is 23 + 45?")->thought_size > 0);
  carat_chat_free(chat);
}

static void test_tools(const carat_model* model) {
  carat_chat* chat = greedy_chat(model);
  OK(carat_chat_add_tool(chat, "tide", "Tide height.",
                         "{\"type\": \"object\", \"required\": [\"port\"], \"properties\": "
                         "{\"port\": {\"type\": \"string\", \"description\": \"Port name\"}}}"));
  const carat_reply* reply = ask(chat, "Tide at Brest?");
  CHECK(reply->finish == CARAT_FINISH_TOOL_CALLS && reply->call_count == 1);
  CHECK(strcmp(reply->calls[0].name, "tide") == 0);
  CHECK(strcmp(reply->calls[0].arguments, "{\"port\":\"Brest\"}") == 0);
  OK(carat_chat_add_message(chat, CARAT_ROLE_TOOL, "4.2 m"));
  OK(carat_chat_respond(chat, NULL, NULL, &reply));
  CHECK(strcmp(reply->text, "The result is 4.2 m.") == 0);

  OK(carat_chat_set_max_tokens(chat, 30));
  OK(carat_chat_set_tool_use(chat, CARAT_TOOLS_NONE));
  CHECK(ask(chat, "Tide at Brest?")->call_count == 0);
  OK(carat_chat_clear_tools(chat));
  OK(carat_chat_set_tool_use(chat, CARAT_TOOLS_REQUIRED));
  FAILS(carat_chat_send(chat, "Tide at Brest?", NULL, NULL, NULL), CARAT_ERROR, "tool");
  carat_chat_free(chat);
}

static void test_sessions(const carat_model* model, const char* path) {
  carat_chat* chat = greedy_chat(model);
  const int prompt_tokens = ask(chat, "My name is Marisol.")->prompt_tokens;
  OK(carat_chat_save(chat, path));
  carat_chat* others[] = {greedy_chat(model), NULL, greedy_chat(model)};
  char json[512] = {0};
  size_t size = 0;
  OK(carat_chat_get_history(chat, json, sizeof json, &size));
  OK(carat_chat_set_history(others[2], json, size));
  FAILS(carat_chat_set_history(others[2], json, size / 2), CARAT_ERROR, "history");
  OK(carat_chat_load(others[0], path));
  OK(carat_chat_copy(chat, &others[1]));
  for (int i = 0; i < 3; ++i) {
    const carat_reply* reply = ask(others[i], "What is my name?");
    CHECK(strcmp(reply->text, "Your name is Marisol.") == 0);
    CHECK(i == 2 || reply->cached_tokens >= prompt_tokens);  // JSON has no KV cache
    carat_chat_free(others[i]);
  }
  FAILS(carat_chat_load(chat, "absent.session"), CARAT_ERROR, "absent.session");
  CHECK(count_messages(chat) == 2);
  carat_chat_free(chat);
}

/// The best logit after a templated question must be the first token of the greedy answer.
static void test_tokens_and_logits(const carat_model* model) {
  const carat_model_info* info = NULL;
  OK(carat_model_get_info(model, &info));
  const char text[] = "<|turn>user\nWhat is 73 + 15?<turn|>\n<|turn>model\n";
  carat_token tokens[64] = {info->bos};
  size_t plain = 0;
  size_t count = 0;
  FAILS(carat_tokenize(model, text, strlen(text), false, NULL, 0, &plain), CARAT_BUFFER_TOO_SMALL,
        "capacity");
  OK(carat_tokenize(model, text, strlen(text), true, tokens + 1, 63, &count));
  CHECK(count < plain);
  char bytes[sizeof text] = {0};
  size_t size = 0;
  OK(carat_detokenize(model, tokens + 1, count, bytes, sizeof bytes, &size));
  CHECK(size == strlen(text) && strcmp(bytes, text) == 0);

  carat_sequence* sequence = NULL;
  const float* logits = NULL;
  OK(carat_sequence_create(model, &sequence));
  OK(carat_sequence_feed(sequence, tokens, count + 1, CARAT_LOGITS_ALL));
  OK(carat_sequence_get_logits(sequence, &logits, &size));
  CHECK(size == (count + 1) * info->vocabulary);
  OK(carat_sequence_rewind(sequence, (int)count));
  OK(carat_sequence_feed(sequence, tokens + count, 1, CARAT_LOGITS_LAST));
  OK(carat_sequence_get_logits(sequence, &logits, &size));
  CHECK(size == (size_t)info->vocabulary);
  carat_token best = 0;
  for (carat_token token = 0; token < info->vocabulary; ++token) {
    if (logits[token] > logits[best]) best = token;
  }
  OK(carat_detokenize(model, &best, 1, bytes, sizeof bytes, &size));
  CHECK(size == 1 && bytes[0] == '7');

  FAILS(carat_sequence_feed(sequence, &info->vocabulary, 1, CARAT_LOGITS_NONE), CARAT_ERROR,
        "token");
  FAILS(carat_detokenize(model, &info->vocabulary, 1, NULL, 0, &size), CARAT_ERROR, "token");
  carat_sequence_free(sequence);
}

static void test_attachments(const char* name, const char* mmproj, const char* path,
                             const char* clip) {
  const carat_load_options options = {
      .size = sizeof options, .device = CARAT_DEVICE_CPU, .threads = 1, .mmproj = mmproj};
  carat_model* model = NULL;
  OK(carat_model_load(name, &options, &model));
  carat_chat* chat = greedy_chat(model);
  carat_model_free(model);  // the chat keeps it alive
  OK(carat_chat_set_max_tokens(chat, 1));
  FAILS(carat_chat_append_image_file(chat, path, 0), CARAT_ERROR, "no message");

  static char bytes[1 << 16];
  FILE* file = fopen(path, "rb");
  CHECK(file != NULL);
  const size_t size = fread(bytes, 1, sizeof bytes, file);
  fclose(file);
  int tokens[3] = {0};
  for (int images = 0; images < 3; ++images) {
    OK(carat_chat_truncate(chat, 0));
    OK(carat_chat_add_message(chat, CARAT_ROLE_USER, ""));
    if (images > 0) OK(carat_chat_append_image_file(chat, path, 70));
    if (images > 1) OK(carat_chat_append_image(chat, bytes, size, 70));
    OK(carat_chat_append_text(chat, "What?"));
    const carat_reply* reply = NULL;
    OK(carat_chat_respond(chat, NULL, NULL, &reply));
    tokens[images] = reply->prompt_tokens;
  }
  CHECK(tokens[1] > tokens[0] + 50 && tokens[2] - tokens[1] == tokens[1] - tokens[0]);
  FAILS(carat_chat_append_image(chat, "%PDF", 4, 0), CARAT_ERROR, "found PDF");

  file = fopen(clip, "rb");
  CHECK(file != NULL);
  const size_t clip_size = fread(bytes, 1, sizeof bytes, file);
  fclose(file);
  OK(carat_chat_truncate(chat, 0));
  OK(carat_chat_add_message(chat, CARAT_ROLE_USER, "What?"));
  OK(carat_chat_append_audio_file(chat, clip));
  OK(carat_chat_append_audio(chat, bytes, clip_size));
  const carat_reply* heard = NULL;
  OK(carat_chat_respond(chat, NULL, NULL, &heard));
  CHECK(heard->prompt_tokens == tokens[0] + 2 * (25 + 2));  // the clip lasts a second
  FAILS(carat_chat_append_audio(chat, "caff", 4), CARAT_ERROR, "found CAF");
  carat_chat_free(chat);
}

static void test_mistakes(const carat_model* model) {
  carat_model* other = NULL;
  FAILS(carat_model_load("absent.gguf", NULL, &other), CARAT_ERROR, "absent.gguf");
  FAILS(carat_model_load(NULL, NULL, &other), CARAT_INVALID_ARGUMENT, "name is NULL");
  FAILS(carat_model_load("demo", NULL, NULL), CARAT_INVALID_ARGUMENT, "NULL");
  FAILS(carat_model_load("demo", &(carat_load_options){.context = 64}, &other),
        CARAT_INVALID_ARGUMENT, "options.size");
  const carat_load_options odd_cache = {.size = sizeof odd_cache, .cache_type = 2};
  FAILS(carat_model_load("demo", &odd_cache, &other), CARAT_INVALID_ARGUMENT, "cache_type");
  CHECK(other == NULL);
  FAILS(carat_chat_set_seed(NULL, 1), CARAT_INVALID_ARGUMENT, "chat is NULL");
  carat_model_free(NULL);
  carat_chat_free(NULL);
  carat_sequence_free(NULL);

  carat_chat* chat = greedy_chat(model);
  FAILS(carat_chat_add_message(chat, (carat_role)9, ""), CARAT_INVALID_ARGUMENT, "role");
  FAILS(carat_chat_send(chat, NULL, NULL, NULL, NULL), CARAT_INVALID_ARGUMENT, "text");
  FAILS(carat_chat_truncate(chat, 1), CARAT_ERROR, "at most 0");
  char digits[600] = {0};
  memset(digits, '7', sizeof digits - 1);
  FAILS(carat_chat_send(chat, digits, NULL, NULL, NULL), CARAT_CONTEXT_FULL, "context of 512");
  OK(carat_chat_set_schema(chat, "{"));
  FAILS(carat_chat_send(chat, "Hello", NULL, NULL, NULL), CARAT_ERROR, "schema");
  CHECK(count_messages(chat) == 0);

  OK(carat_chat_set_schema(chat, NULL));
  OK(carat_chat_set_drop_old_turns(chat, true));
  OK(carat_chat_add_message(chat, CARAT_ROLE_USER, digits));
  OK(carat_chat_add_message(chat, CARAT_ROLE_ASSISTANT, "Yes."));
  CHECK(strstr(ask(chat, "What is 23 + 45?")->text, "68") != NULL && count_messages(chat) == 2);
  carat_chat_free(chat);
}

static void print_notice(void* user, const char* message) { fprintf(user, "%s\n", message); }

static bool stop_download(void* user, uint64_t done, uint64_t total) {
  fprintf(user, "%s\n", done <= total ? "stopping" : "past the end");
  return false;
}

/// c_test REPOSITORY stops one download and finishes the next.
static void test_download(const char* repository) {
  carat_load_options options = {.size = sizeof options,
                                .device = CARAT_DEVICE_CPU,
                                .user = stdout,
                                .on_notice = print_notice,
                                .on_progress = stop_download};
  carat_model* model = NULL;
  FAILS(carat_model_load(repository, &options, &model), CARAT_STOPPED, "stopped");
  options.on_progress = NULL;
  OK(carat_model_load(repository, &options, &model));
  carat_model_free(model);
}

int main(int argc, char** argv) {
  if (argc == 2) {
    test_download(argv[1]);
    return 0;
  }
  CHECK(argc == 6);
  const carat_load_options options = {
      .size = sizeof options, .device = CARAT_DEVICE_CPU, .context = 512, .threads = 1};
  carat_model* model = NULL;
  OK(carat_model_load("demo", &options, &model));
  test_answers(model);
  test_callbacks(model);
  test_tools(model);
  test_sessions(model, argv[4]);
  test_tokens_and_logits(model);
  test_mistakes(model);
  carat_model_free(model);
  test_attachments(argv[1], argv[2], argv[3], argv[5]);
  return 0;
}

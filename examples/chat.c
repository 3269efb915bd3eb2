// Streams the answer to one question, through the C API.
#include <carat/c.h>
#include <stdio.h>

static bool print(void* stream, const carat_delta* delta) {
  fputs(delta->text, stream);
  return fflush(stream) == 0;  // false stops the answer
}

int main(int argc, char** argv) {
  if (argc != 3) {
    fputs("usage: chat_c MODEL QUESTION\n", stderr);
    return 1;
  }
  carat_model* model = NULL;
  carat_chat* chat = NULL;
  carat_status status = carat_model_load(argv[1], NULL, &model);
  if (status == CARAT_OK) status = carat_chat_create(model, &chat);
  if (status == CARAT_OK) status = carat_chat_set_sampling(chat, 0, -1, -1, -1);  // greedy
  if (status == CARAT_OK) status = carat_chat_send(chat, argv[2], print, stdout, NULL);
  if (status == CARAT_OK) {
    putchar('\n');
  } else {
    fprintf(stderr, "%s\n", carat_error_message());
  }
  carat_chat_free(chat);
  carat_model_free(model);
  return status == CARAT_OK ? 0 : 1;
}

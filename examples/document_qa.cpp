// Answers a question about a text file and an image. The first run downloads the model and reads
// the document. Later runs resume the saved session, so they prefill only their own question.
#include <carat/carat.h>
#include <carat/hub.h>
#include <carat/media.h>

#include <ctime>
#include <fstream>
#include <iostream>
#include <sstream>

int main(int argc, char** argv) try {
  if (argc < 5)
    throw carat::Error("usage: document_qa MODEL SESSION TEXT_FILE QUESTION [IMAGE...]");
  const auto notify = [](std::string_view notice) { std::cerr << notice << '\n'; };
  const auto print = [](const carat::Delta& delta) { std::cout << delta.text << std::flush; };
  const carat::Model model = carat::hub::load(argv[1], {.on_notice = notify});  // such as "e2b"

  const carat::Tool clock{.name = "get_time", .description = "Current time."};
  carat::Chat chat(model, {.sampling = {.temperature = 0.0F}, .max_tokens = 500, .tools = {clock}});
  if (std::filesystem::exists(argv[2])) {
    chat.load(argv[2]);
  } else {
    std::ostringstream document;
    if (!(document << std::ifstream(argv[3]).rdbuf())) throw carat::Error("found no text to read");
    chat.options().system = document.str();
  }

  carat::Message question{.text = argv[4]};
  for (int i = 5; i < argc; ++i) question.images.push_back({carat::media::read_image(argv[i])});
  carat::Reply reply = chat.send(question, print);
  while (reply.reason == carat::FinishReason::tool_calls) {
    const std::time_t now = std::time(nullptr);
    const carat::Message result{.role = carat::Role::tool, .text = std::ctime(&now)};
    chat.history().insert(chat.history().end(), reply.message.calls.size(), result);
    reply = chat.respond(print);
  }
  std::cout << '\n';
  std::cerr << reply.statistics.cached_tokens << " of " << reply.statistics.prompt_tokens
            << " prompt tokens were cached\n";
  chat.save(argv[2]);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

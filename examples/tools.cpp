// Lets the model call a function, and gives it the result to answer with.
#include <carat/carat.h>

#include <iostream>

int main(int argc, char** argv) try {
  if (argc != 3) throw carat::Error("usage: tools MODEL.gguf QUESTION");
  const auto model = carat::Model::load(argv[1]);

  // Constrained decoding makes the arguments of every call satisfy this JSON Schema.
  const carat::Tool tide{.name = "tide",
                         .description = "Tide height.",
                         .parameters = R"({"type": "object", "required": ["port"],
                           "properties": {"port": {"type": "string", "description": "Port name"}}})"};
  carat::Chat chat(model, {.sampling = {.temperature = 0.0F}, .tools = {tide}});

  carat::Reply reply = chat.send(argv[2]);
  while (!reply.message.calls.empty()) {
    for (const carat::ToolCall& call : reply.message.calls) {
      std::cout << call.name << ' ' << call.arguments << '\n';
      // A real program would parse the arguments and look the tide up.
      chat.history().push_back({.role = carat::Role::tool, .text = "4.2 m"});
    }
    reply = chat.respond();
  }
  std::cout << reply.message.text << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

// Answers each line of standard input as an independent request, with continuous batching.
#include <carat/carat.h>

#include <iostream>
#include <string>
#include <vector>

int main(int argc, char** argv) try {
  if (argc != 2) throw carat::Error("usage: many_requests MODEL.gguf < QUESTIONS");
  const carat::Scheduler scheduler(carat::Model::load(argv[1]));
  const carat::ChatOptions options{.sampling = {.temperature = 0.0F}};

  // Each request starts at once on the scheduler's thread, and shares batches with the others.
  // By default 256 may wait for their turn; after that, `chat` throws carat::QueueFull.
  std::vector<carat::Request> requests;
  for (std::string line; std::getline(std::cin, line);) {
    const std::vector<carat::Message> history = {{.text = line}};
    requests.push_back(scheduler.chat(history, options));
  }
  for (carat::Request& request : requests) std::cout << request.wait().message.text << '\n';

  const carat::SchedulerStatus status = scheduler.status();
  std::cerr << status.generated_tokens << " tokens in " << status.batches << " batches\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

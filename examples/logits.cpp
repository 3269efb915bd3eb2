// Prints the five most probable tokens after a text, with no chat template and no sampling.
#include <carat/carat.h>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <numeric>

int main(int argc, char** argv) try {
  if (argc != 3) throw carat::Error("usage: logits MODEL.gguf TEXT");
  const auto model = carat::Model::load(argv[1]);
  const carat::Tokenizer tokenizer = model.tokenizer();
  std::vector<carat::Token> prompt = tokenizer.encode(argv[2]);
  prompt.insert(prompt.begin(), tokenizer.bos());

  carat::Sequence sequence(model);
  sequence.feed(prompt, carat::Logits::last);
  const std::span<const float> logits = sequence.logits();

  std::vector<carat::Token> tokens(logits.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  std::sort(tokens.begin(), tokens.end(), [&](int a, int b) { return logits[a] > logits[b]; });
  double total = 0;  // softmax's denominator; the logits are soft-capped, so it cannot overflow
  for (const float logit : logits) total += std::exp(double{logit});
  for (const carat::Token token : std::span(tokens).first(5)) {
    std::cout << token << '\t' << std::exp(double{logits[token]}) / total << '\t'
              << tokenizer.decode({&token, 1}) << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

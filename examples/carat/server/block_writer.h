// OpenAI's Responses and Anthropic's Messages both give an answer as a list of blocks, and stream
// each block as a beginning, its pieces and an end. This file cuts an answer into such blocks.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "examples/carat/server/inference.h"

namespace carat::serve {

/// A thought, a run of text or a tool call.
struct AnswerBlock {
  enum class Kind { thought, text, call };

  Kind kind = Kind::text;
  int index = 0;                   ///< its place among the blocks
  std::string id = random_id("");  ///< a protocol adds its own prefix
  std::string name = {};           ///< of the tool
  std::string content = {};        ///< the text, or the arguments as JSON
  std::vector<Logprobs> logprobs = {};
  bool is_cut_short = false;
};

/// Writes a response that has one choice.
class BlockWriter : public ResponseWriter {
 public:
  std::string body(std::span<const Reply> replies, const Statistics& usage) final;
  std::string delta(const Delta& delta) final;
  std::string end_choice(const Reply& reply) final;

 protected:
  /// Returns the body of a response that is not streamed, once `blocks` and `reply` are whole.
  virtual std::string whole_body() = 0;

  // These return server-sent events. The block is empty at its beginning, and whole at its end.
  virtual std::string begin_block(const AnswerBlock& block) = 0;
  virtual std::string extend_block(const AnswerBlock& block, std::string_view piece,
                                   std::span<const Logprobs> logprobs) = 0;
  virtual std::string end_block(const AnswerBlock& block) = 0;

  const std::vector<AnswerBlock>& blocks() const { return blocks_; }
  /// Is empty until the answer has ended.
  const Reply& reply() const { return reply_; }

 private:
  AnswerBlock& add_block(AnswerBlock::Kind kind, const std::string& name = {});
  std::string write(AnswerBlock::Kind kind, const std::string& name, std::string_view piece,
                    std::span<const Logprobs> logprobs = {});
  std::string close_block();

  std::vector<AnswerBlock> blocks_;
  bool is_last_open_ = false;
  Reply reply_;
};

}  // namespace carat::serve

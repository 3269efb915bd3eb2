// The response bodies and server-sent events of OpenAI's Responses API.
#include <ctime>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "examples/carat/server/block_writer.h"
#include "examples/carat/server/protocols.h"

namespace carat::serve::responses {
namespace {

using Kind = AnswerBlock::Kind;

JsonValue usage_json(const Statistics& usage) {
  return {
      {"input_tokens", usage.prompt_tokens},
      {"input_tokens_details", {{"cached_tokens", usage.cached_tokens}, {"cache_write_tokens", 0}}},
      {"output_tokens", usage.generated_tokens},
      {"output_tokens_details", {{"reasoning_tokens", usage.thought_tokens}}},
      {"total_tokens", usage.prompt_tokens + usage.generated_tokens}};
}

/// A response repeats the settings of its request, with the defaults filled in.
JsonValue repeated_settings(const JsonField& body) {
  JsonValue json = {{"instructions", nullptr},
                    {"max_output_tokens", nullptr},
                    {"metadata", JsonValue::object()},
                    {"parallel_tool_calls", true},
                    {"reasoning", {{"effort", nullptr}, {"summary", nullptr}}},
                    {"temperature", nullptr},
                    {"text", JsonValue::object()},
                    {"tool_choice", "auto"},
                    {"tools", JsonValue::array()},
                    {"top_p", nullptr}};
  for (auto& [key, value] : json.get_ref<JsonValue::object_t&>()) value = body[key].value_or(value);
  if (!body["text"]["format"]) json["text"]["format"] = {{"type", "text"}};
  for (JsonValue& tool : json["tools"]) {
    tool.emplace("type", "function");
    if (tool["type"] != "function") continue;
    tool.emplace("parameters", nullptr);
    tool.emplace("strict", false);
  }
  json.update({{"background", false},
               {"previous_response_id", nullptr},
               {"store", false},
               {"truncation", "disabled"}});
  return json;
}

std::string item_id(const AnswerBlock& block) {
  if (block.kind == Kind::thought) return "rs_" + block.id;
  return (block.kind == Kind::text ? "msg_" : "fc_") + block.id;
}

/// The one part in the content of a message or a thought.
JsonValue part_json(const AnswerBlock& block) {
  if (block.kind == Kind::thought) return {{"type", "reasoning_text"}, {"text", block.content}};
  return {{"type", "output_text"},
          {"text", block.content},
          {"annotations", JsonValue::array()},
          {"logprobs", openai::logprobs_json(block.logprobs)}};
}

/// The names of the events about a block's content begin with this.
std::string content_event_prefix(const AnswerBlock& block) {
  if (block.kind == Kind::thought) return "response.reasoning_text";
  return block.kind == Kind::text ? "response.output_text" : "response.function_call_arguments";
}

class ItemWriter : public BlockWriter {
 public:
  ItemWriter(const JsonField& body, std::string model)
      : model_(std::move(model)), settings_(repeated_settings(body)) {
    for (const JsonField& tool : body["tools"].items()) {
      for (const JsonField& member : tool["tools"].items()) {
        const FunctionName name = {tool["name"].string(), member["name"].string()};
        namespaced_[qualified_name(name.space, name.name)] = name;
      }
    }
  }

  std::string begin_choice(int /*index*/) override {
    const std::string created = event("response.created", {{"response", response_json()}});
    return created + in_progress_event();
  }

  std::string end_stream(const Statistics& /*usage*/) override {
    return event(is_complete() ? "response.completed" : "response.incomplete",
                 {{"response", final_response_json()}});
  }

  std::string fail_stream(const std::exception& error) override {
    JsonValue response = response_json();
    response["status"] = "failed";
    response["error"] = {{"code", "server_error"}, {"message", error.what()}};
    return event("response.failed", {{"response", std::move(response)}});
  }

  /// Some clients time out on the wait for an event, which a comment does not end.
  std::string keep_alive() override {
    return blocks().empty() && sequence_number_ > 0 ? in_progress_event()
                                                    : BlockWriter::keep_alive();
  }

 private:
  struct FunctionName {
    std::string space;
    std::string name;
  };

  std::string whole_body() override { return serialize(final_response_json()); }

  std::string begin_block(const AnswerBlock& block) override {
    JsonValue item = item_json(block);
    item["status"] = "in_progress";
    if (block.kind != Kind::call) item["content"] = JsonValue::array();
    std::string events =
        event("response.output_item.added", {{"output_index", block.index}, {"item", item}});
    if (block.kind != Kind::call)
      events += content_event("response.content_part.added", block, {{"part", part_json(block)}});
    return events;
  }

  std::string extend_block(const AnswerBlock& block, std::string_view piece,
                           std::span<const Logprobs> logprobs) override {
    JsonValue members = {{"delta", piece}};
    if (block.kind == Kind::text) members["logprobs"] = openai::logprobs_json(logprobs);
    return content_event(content_event_prefix(block) + ".delta", block, std::move(members));
  }

  std::string end_block(const AnswerBlock& block) override {
    const JsonValue item = item_json(block);
    JsonValue members = {{block.kind == Kind::call ? "arguments" : "text", block.content}};
    if (block.kind == Kind::text) members["logprobs"] = openai::logprobs_json(block.logprobs);
    if (block.kind == Kind::call) members["name"] = item["name"];
    std::string events =
        content_event(content_event_prefix(block) + ".done", block, std::move(members));
    if (block.kind != Kind::call)
      events += content_event("response.content_part.done", block, {{"part", part_json(block)}});
    return events +
           event("response.output_item.done", {{"output_index", block.index}, {"item", item}});
  }

  bool is_complete() const { return reply().finish == Finish::end; }

  JsonValue item_json(const AnswerBlock& block) const {
    JsonValue item = {{"id", item_id(block)},
                      {"status", block.is_cut_short ? "incomplete" : "completed"}};
    if (block.kind == Kind::thought) {
      item.update({{"type", "reasoning"}, {"summary", JsonValue::array()}});
    } else if (block.kind == Kind::text) {
      item.update({{"type", "message"}, {"role", "assistant"}});
    } else {
      item.update({{"type", "function_call"},
                   {"call_id", "call_" + block.id},
                   {"name", block.name},
                   {"arguments", block.content}});
      if (const auto found = namespaced_.find(block.name); found != namespaced_.end())
        item.update({{"namespace", found->second.space}, {"name", found->second.name}});
      return item;
    }
    item["content"] = JsonValue::array({part_json(block)});
    return item;
  }

  /// The response as it is before there is any output.
  JsonValue response_json() const {
    JsonValue json = {{"id", id_},
                      {"object", "response"},
                      {"created_at", created_},
                      {"model", model_},
                      {"status", "in_progress"},
                      {"error", nullptr},
                      {"incomplete_details", nullptr},
                      {"output", JsonValue::array()},
                      {"usage", nullptr}};
    json.update(settings_);
    return json;
  }

  JsonValue final_response_json() const {
    JsonValue json = response_json();
    for (const AnswerBlock& block : blocks()) json["output"].push_back(item_json(block));
    json["usage"] = usage_json(reply().statistics);
    json["status"] = is_complete() ? "completed" : "incomplete";
    if (is_complete()) {
      json["completed_at"] = std::time(nullptr);
    } else {
      json["incomplete_details"] = {{"reason", "max_output_tokens"}};
    }
    return json;
  }

  std::string in_progress_event() {
    return event("response.in_progress", {{"response", response_json()}});
  }

  std::string content_event(const std::string& type, const AnswerBlock& block, JsonValue members) {
    members["item_id"] = item_id(block);
    members["output_index"] = block.index;
    if (block.kind != Kind::call) members["content_index"] = 0;
    return event(type, members);
  }

  /// Events are numbered in the order of these calls.
  std::string event(const std::string& type, const JsonValue& members) {
    JsonValue data = {{"type", type}, {"sequence_number", sequence_number_++}};
    data.update(members);
    return server_sent_event(serialize(data), type);
  }

  std::string id_ = random_id("resp_");
  std::time_t created_ = std::time(nullptr);
  std::string model_;
  JsonValue settings_;
  std::map<std::string, FunctionName> namespaced_;  ///< by the names that the model knows
  int sequence_number_ = 0;
};

}  // namespace

std::unique_ptr<ResponseWriter> make_writer(const RequestSource& source,
                                            const InferenceRequest& /*request*/) {
  return std::make_unique<ItemWriter>(source.body, source.served.name);
}

}  // namespace carat::serve::responses

#pragma once

#include <ctime>
#include <string>

#include "carat/scheduler.h"
#include "examples/carat/server/exchange.h"
#include "examples/carat/server/images.h"

namespace carat::serve {

/// The routes. Any number of threads may use it at once.
class Service {
 public:
  /// Throws if an option is out of range.
  Service(const Model& model, const SchedulerOptions& options, std::string name,
          ChatOptions defaults, Sight& sight);

  /// Throws for a request that gets an error.
  void respond(Exchange& exchange) const;

 private:
  void chat(Exchange& exchange) const;
  void complete(Exchange& exchange) const;
  void tokenize(Exchange& exchange) const;
  void list_models(Exchange& exchange) const;
  void show_model(Exchange& exchange) const;
  void health(Exchange& exchange) const;
  void metrics(Exchange& exchange) const;
  std::string model_json() const;

  Model model_;
  Scheduler scheduler_;
  std::string name_;
  ChatOptions defaults_;
  Sight& sight_;
  std::time_t started_ = std::time(nullptr);
};

}  // namespace carat::serve

// `carat bench --profile`: where a step's time goes, op by op, beside the hardware's ceilings.
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <utility>

#include "examples/carat/bench/bench.h"
#include "examples/carat/bench/kernels/processor.h"
#include "examples/carat/bench/provenance.h"

namespace carat::cli {
namespace {

using kernel_bench::Ceilings;

/// The sums over all runs of the ops that have one name and device.
struct OpTotals {
  int count = 0;
  double seconds = 0;
  double bytes = 0;
  double flops = 0;
  bool is_quantised = false;
};

class OpRecorder {
 public:
  void add(const OpProfile& op) {
    if (!is_recording) return;
    OpTotals& totals = totals_[{op.device, std::string(op.name)}];
    totals = {totals.count + 1, totals.seconds + op.seconds, totals.bytes + op.bytes,
              totals.flops + op.flops, op.is_quantised};
  }

  auto take_totals() { return std::exchange(totals_, {}); }

  bool is_recording = false;

 private:
  std::map<std::pair<Device, std::string>, OpTotals> totals_;
};

/// Measures a device's ceilings when they are first needed.
class DeviceCeilings {
 public:
  explicit DeviceCeilings(const LoadOptions& load) : load_(load) {}

  const Ceilings& of(Device device) {
    const auto [entry, is_new] = measured_.try_emplace(device);
    if (!is_new) return entry->second;
    const bool is_gpu = device == Device::cuda;
    kernels::Options options = {is_gpu, is_gpu ? load_.gpu_isa : load_.isa, load_.threads};
    if (!is_gpu && options.isa == "auto") options.isa = kernels::cpu_instruction_sets().front();
    return entry->second = kernel_bench::measure_processor(options, {.baselines = false}).ceilings;
  }

 private:
  const LoadOptions& load_;
  std::map<Device, Ceilings> measured_;
};

Report op_report(const std::string& name, Device device, const OpTotals& totals, double steps,
                 const Ceilings& best) {
  const std::string_view arithmetic = totals.is_quantised ? "int8" : best.f16 > 0 ? "f16" : "f32";
  const double peak = totals.is_quantised ? best.int8 : std::max(best.f16, best.f32);
  const double reading = totals.bytes / best.read;
  const double least = std::max(reading, totals.flops / peak);
  const bool is_bounded = least > 0 && totals.seconds > 0;
  return {{"op", name},
          {"device", device == Device::cuda ? "cuda" : "cpu"},
          {"count", totals.count / steps},
          {"seconds", totals.seconds / steps},
          {"bytes", totals.bytes / steps},
          {"flops", totals.flops / steps},
          {"bound", is_bounded ? Report(least > reading ? arithmetic : "read") : Report()},
          {"share_of_ceiling", is_bounded ? Report(least / totals.seconds) : Report()}};
}

/// A prefill counts as one step, however many batches it takes.
Report profile_workload(const Model& model, const Workload& workload, int repetitions,
                        OpRecorder& recorder, DeviceCeilings& ceilings) {
  const std::vector<double> rates = measure(
      model, workload, repetitions, [&](bool is_running) { recorder.is_recording = is_running; });
  double seconds = 0;
  for (const double rate : rates) seconds += 1.0 * workload.tokens() * workload.streams / rate;
  const int steps_each = workload.prompt > 0 ? 1 : (workload.generated - 1) / workload.step + 1;
  const double steps = 1.0 * repetitions * steps_each;

  std::vector<Report> ops;
  for (const auto& [key, totals] : recorder.take_totals())
    ops.push_back(op_report(key.second, key.first, totals, steps, ceilings.of(key.first)));
  std::ranges::stable_sort(ops, std::greater(),
                           [](const Report& op) { return op.at("seconds").get<double>(); });
  return {{"test", test_name(workload)}, {"seconds", seconds / steps}, {"ops", ops}};
}

std::string profile_table(const Report& test) {
  const double whole = test.at("seconds");
  const auto microseconds = [](double seconds) { return fmt::format("{:.1f}", 1e6 * seconds); };
  const auto percent = [](double share) { return fmt::format("{:.0f}%", 100 * share); };
  std::vector<TableRow> rows = {
      {"op", "device", "count", "us", "of the step", "MB", "GFLOP", "bound", "of the ceiling"}};
  double rest = whole;
  for (const Report& op : test.at("ops")) {
    const double seconds = op.at("seconds");
    const bool is_bounded = !op.at("bound").is_null();
    rest -= seconds;
    rows.push_back({op.at("op"), op.at("device"), fmt::format("{:g}", op.at("count").get<double>()),
                    microseconds(seconds), percent(seconds / whole),
                    fmt::format("{:.1f}", op.at("bytes").get<double>() / 1e6),
                    fmt::format("{:.2f}", op.at("flops").get<double>() / 1e9),
                    is_bounded ? op.at("bound").get<std::string>() : "",
                    is_bounded ? percent(op.at("share_of_ceiling")) : ""});
  }
  rows.push_back(
      {"outside the ops", "", "", microseconds(rest), percent(rest / whole), "", "", "", ""});
  return fmt::format("{}: {} us a step\n\n{}\n", test.at("test").get<std::string>(),
                     microseconds(whole), markdown_table(rows, 2));
}

}  // namespace

Report profile_ops(const BenchCommand& command) {
  OpRecorder recorder;
  LoadOptions load = single_load_options(command);
  load.on_op = [&recorder](const OpProfile& op) { recorder.add(op); };
  const std::filesystem::path file = locate(command.model);
  const Model model = Model::load(file, load);
  const std::vector<Workload> workloads = workloads_of(command);
  require_context_for(workloads, model.info().context);

  load.threads = model.info().threads;
  DeviceCeilings ceilings(load);
  Report tests = Report::array();
  for (const Workload& workload : workloads)
    tests.push_back(profile_workload(model, workload, command.repetitions, recorder, ceilings));
  return {{"model_filename", file.string()},
          {"tests", tests},
          {"program", program_provenance()},
          {"engine", engine_provenance(model)}};
}

std::string profile_markdown(const Report& profile) {
  std::string text;
  for (const Report& test : profile.at("tests")) text += profile_table(test);
  return fmt::format("{}- {}\n- {}\n", text, describe_engine(profile.at("engine")),
                     describe_program(profile.at("program")));
}

}  // namespace carat::cli

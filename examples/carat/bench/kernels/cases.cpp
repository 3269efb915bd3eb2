#include "examples/carat/bench/kernels/cases.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "examples/carat/cli/strings.h"
#include "examples/carat/synth/model.h"

namespace carat::cli::kernel_bench {
namespace {

using gguf::TensorType;

/// As in a model, no more rows than this get logits in one step.
constexpr int max_logit_rows = 64;
constexpr int vocabulary = 262144;

/// Finds `name` among `names`, ignoring case, or throws an error that lists them.
template <class Names>
std::size_t index_of(std::string_view flag, const Names& names, const std::string& name,
                     std::string_view otherwise = "") {
  const auto found = std::ranges::find(names, lower_case(name), lower_case);
  if (found != names.end()) return found - names.begin();
  throw Error(fmt::format("{}: expected one of {}{}, found \"{}\"", flag, fmt::join(names, ", "),
                          otherwise, name));
}

std::vector<TensorType> types_named(const std::vector<std::string>& asked) {
  std::vector<TensorType> known;
  std::vector<std::string> names;
  constexpr int type_numbers = 256;  // far more than GGUF has given out
  for (const std::string& name : synthetic::type_names()) {
    for (int number = 0; number < type_numbers; ++number) {
      const auto type = static_cast<TensorType>(number);
      if (gguf::type_info(type).name != name) continue;
      known.push_back(type);
      names.push_back(name);
    }
  }
  if (std::ranges::count(asked, "all", lower_case) > 0) return known;
  std::vector<TensorType> types;
  types.reserve(asked.size());
  for (const std::string& name : asked)
    types.push_back(known[index_of("--type", names, name, " or all")]);
  return types;
}

std::vector<Case> shapes_of(const ModelSize& model) {
  const auto attention = [&](const char* name, int size, int cached, int window) {
    return Case{.kind = KernelKind::attention,
                .shape = name,
                .outputs = model.heads * size,
                .inputs = cached * size,
                .type = TensorType::f16,
                .head_size = size,
                .window = window};
  };
  const Case sliding =
      attention("sliding", ModelSize::sliding_head_size, model.sliding_kv_heads, model.window);
  return {{KernelKind::matmul, "qkv", sliding.outputs + 2 * sliding.inputs, model.width},
          {KernelKind::matmul, "output", model.width, sliding.outputs},
          {KernelKind::matmul, "up", model.ffn_width, model.width},
          {KernelKind::matmul, "down", model.width, model.ffn_width},
          {KernelKind::matmul, "head", model.vocabulary, model.width},
          sliding,
          attention("global", ModelSize::global_head_size, model.global_kv_heads, 0),
          {KernelKind::gather, "tokens", model.width},
          {KernelKind::gather, "per-layer", model.layers * model.per_layer_width},
          {KernelKind::top_k, "logits", 64, model.vocabulary},
          {.kind = KernelKind::experts,
           .shape = "experts",
           .outputs = model.experts.width,
           .inputs = model.width,
           .experts = model.experts.count,
           .used_experts = model.experts.used}};
}

/// Parses the shape of a matmul, such as "4096x1024".
std::optional<Case> parse_matmul(std::string_view text) {
  const std::size_t cross = text.find('x');
  if (cross == std::string_view::npos) return {};
  const auto outputs = to_number<std::int64_t>(text.substr(0, cross));
  const auto inputs = to_number<std::int64_t>(text.substr(cross + 1));
  if (!outputs || !inputs) return {};
  const auto fits = [](std::int64_t size, int most) {
    return size > 0 && size % 32 == 0 && size <= most;
  };
  if (fits(*outputs, vocabulary) && fits(*inputs, 1 << 17) && *outputs * *inputs <= 1LL << 31)
    return Case{KernelKind::matmul, "", static_cast<int>(*outputs), static_cast<int>(*inputs)};
  throw Error(
      fmt::format("--shape: expected multiples of 32, up to {} outputs, 131072 inputs and 2^31 "
                  "weights, found {}",
                  vocabulary, text));
}

std::vector<Case> shapes_named(const CaseFilters& filters) {
  const std::vector<std::string> sizes = synthetic::shape_names();
  std::vector<Case> shapes;
  for (const std::string& size : filters.sizes) {
    const ModelSize model = synthetic::find_shape(sizes[index_of("--size", sizes, size)]);
    std::vector<Case> all = shapes_of(model);
    std::vector<std::string> names;
    for (Case& shape : all) {
      names.push_back(shape.shape);
      shape.shape = fmt::format("{} {}", model.short_name, shape.shape);
    }
    for (const std::string& name : filters.shapes.empty() ? names : filters.shapes) {
      const std::optional<Case> custom = parse_matmul(name);
      shapes.push_back(custom ? *custom
                              : all[index_of("--shape", names, name, " or, say, 64x256")]);
    }
  }
  return shapes;
}

bool can_run(const Case& c) {
  const int columns = c.kind == KernelKind::gather ? c.outputs : c.inputs;
  const bool has_logits = c.kind == KernelKind::top_k || c.outputs >= vocabulary;
  if (c.kind == KernelKind::experts &&
      (c.experts == 0 || c.outputs % gguf::type_info(c.type).block_weights != 0))
    return false;
  return columns > 0 && columns % gguf::type_info(c.type).block_weights == 0 &&
         (!has_logits || c.rows <= max_logit_rows);
}

}  // namespace

std::string Case::label() const {
  const std::string name = shape.empty() ? "" : shape + " ";
  if (kind == KernelKind::matmul) return fmt::format("{}{}x{}", name, outputs, inputs);
  if (kind == KernelKind::experts)
    return fmt::format("{}{}/{}x{}", name, used_experts, experts, outputs);
  if (kind == KernelKind::gather) return fmt::format("{}{}", name, outputs);
  if (kind == KernelKind::top_k) return fmt::format("{}{} of {}", name, outputs, inputs);
  return fmt::format("{}{}:{}x{} @{}", name, outputs / head_size, inputs / head_size, head_size,
                     depth);
}

double Case::bytes() const {
  const gguf::TensorTypeInfo info = gguf::type_info(type);
  const double each = static_cast<double>(info.block_bytes) / info.block_weights;
  if (kind == KernelKind::matmul) return each * outputs * inputs;
  if (kind == KernelKind::experts) {
    const double share_used = 1 - std::pow(1 - 1.0 * used_experts / experts, rows);  // on average
    return each * 3 * outputs * inputs * experts * share_used;
  }
  if (kind == KernelKind::gather) return each * outputs * rows;
  if (kind == KernelKind::top_k) return each * inputs * rows;
  return 2 * each * inputs * (rows + (window > 0 ? std::min(depth, window - 1) : depth));
}

double Case::flops() const {
  if (kind == KernelKind::matmul) return 2.0 * outputs * inputs * rows;
  if (kind == KernelKind::experts) return 2.0 * 3 * outputs * inputs * rows * used_experts;
  if (kind == KernelKind::gather) return 1.0 * outputs * rows;
  if (kind == KernelKind::top_k) return 1.0 * inputs * rows;
  double keys = 0;
  for (int end = depth + 1; end <= depth + rows; ++end)
    keys += window > 0 ? std::min(end, window) : end;
  return 4 * keys * outputs;
}

std::vector<Case> list_cases(const CaseFilters& filters) {
  std::vector<KernelKind> kinds;
  kinds.reserve(filters.kernels.size());
  for (const std::string& name : filters.kernels)
    kinds.push_back(static_cast<KernelKind>(
        index_of("--kernel", kind_names, lower_case(name) == "matmul" ? "product" : name)));
  const std::vector<TensorType> types = types_named(filters.types);

  std::vector<Case> cases;
  const auto add_for_each_row_count = [&](Case c) {
    for (const int rows : filters.rows) {
      c.rows = rows;
      if (can_run(c) && std::ranges::find(cases, c) == cases.end()) cases.push_back(c);
    }
  };
  for (Case c : shapes_named(filters)) {
    if (!kinds.empty() && std::ranges::count(kinds, c.kind) == 0) continue;
    if (c.kind == KernelKind::top_k) {
      add_for_each_row_count(c);
    } else if (c.kind == KernelKind::attention) {
      for (const int depth : filters.depths) {
        c.depth = c.window > 0 ? std::min(depth, c.window) : depth;  // no more keys are visible
        for (const std::string& name : filters.cache_types) {
          constexpr std::array<std::string_view, 2> names = {"F16", "Q8_0"};
          c.type = index_of("--cache-type", names, name) == 0 ? TensorType::f16 : TensorType::q8_0;
          add_for_each_row_count(c);
        }
      }
    } else {
      for (const TensorType type : types) {
        c.type = type;
        add_for_each_row_count(c);
      }
    }
  }
  if (!cases.empty()) return cases;
  throw Error(fmt::format(
      "no case passes the filters: a shape belongs to one kernel, a row holds whole blocks of its "
      "type, only 26b has experts, and head and logits have {} rows at most",
      max_logit_rows));
}

}  // namespace carat::cli::kernel_bench
